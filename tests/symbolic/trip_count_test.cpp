#include "metatrace/symbolic/substitution.h"
#include "metatrace/symbolic/trip_count.h"

#include <doctest/doctest.h>

#include <algorithm>

using namespace metatrace;

TEST_CASE("a trip count is what stepping the counter gives") {
  enum class Found : uint8_t { Exact, Bound, Nothing };
  const struct {
    std::string condition, initial;
    int64_t step;
    Found found;
  } cases[] = {
      {"i < n", "0", 1, Found::Exact},
      {"3*i + 1 <= 2*n", "-4", 2, Found::Exact},
      {"i > 2", "n", -3, Found::Exact},
      {"i != n", "0", 1, Found::Exact},
      {"i != 0", "2*n", -2, Found::Exact},
      {"i < n and i < 7 and n != 3", "1", 1, Found::Exact},
      {"i < n and data > 0", "0", 1, Found::Bound},
      {"i < n and i % 5 != 4", "0", 1, Found::Bound},
      {"i != n", "0", 2, Found::Nothing},
      {"i < n", "0", 0, Found::Nothing},
      {"i < n", "0", -1, Found::Nothing},
      {"i*i < n", "0", 1, Found::Nothing},
      {"i < data", "0", 1, Found::Nothing},
  };
  for (const auto& c : cases) {
    CAPTURE(c.condition);
    CAPTURE(c.step);
    ShapeEnv env;
    const SymInt n = env.newSymbol("n");
    const SymInt i = env.newUnbacked({}, "", "i");
    const SymInt data = env.newUnbacked({}, "", "data");
    const SymBool condition = env.parseCondition(c.condition);
    const LoopCounter counter{i, env.parse(c.initial), c.step};
    const std::optional<TripCount> trips = countWhile(env, condition, {&counter, 1}, [&](const SymScalar& formula) {
      return std::ranges::any_of(freeSymbols(formula), [&](SymInt symbol) { return !symbol.isSameAs(n); });
    });
    REQUIRE(trips.has_value() == (c.found != Found::Nothing));
    for (int64_t size = 0; trips && size < 12; ++size) {
      auto at = [&](auto formula, SymInt value) {
        Substitution point(env);
        point.bind(n, size);
        point.bind(data, 1);
        point.bind(i, value);
        return point(formula);
      };
      int64_t stepped = 0;
      while (at(condition, at(counter.initial, 0) + stepped * c.step).isTrue()) ++stepped;
      const int64_t counted = at(trips->count, 0).constant().value();
      CHECK(trips->isUpperBound == (c.found == Found::Bound));
      CHECK((trips->isUpperBound ? counted >= stepped : counted == stepped));
    }
  }
}
