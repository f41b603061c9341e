#include "metatrace/serialize/call.h"

#include "call_reader.h"
#include "metatrace/serialize/value_writer.h"

#include <utility>

namespace metatrace {

class CallOracle::State {
public:
  explicit State(const RuleTable& rules) : rules_(rules), json_([this](std::string_view text) { text_ += text; }) {}

  std::string answer(std::string_view line) {
    try {
      CallRequest request = readCallRequest(line);
      writeResults(request, run(request));
    } catch (const Unsupported& error) {
      json_.raw(R"({"unsupported":)").string(error.what()).raw("}");
    } catch (const ShapeError& error) {
      json_.raw(R"({"error":)").string(error.what()).raw(R"(,"kind":"shape"})");
    } catch (const InputError& error) {
      json_.raw(R"({"error":)").string(std::string("bad request: ") + error.what()).raw(R"(,"kind":"input"})");
    }
    json_.flush();
    return std::exchange(text_, {});
  }

private:
  std::vector<Result> run(CallRequest& request) const {
    const Rule* rule = rules_.find(request.op);
    if (!rule) throw Unsupported("there is no rule for " + std::string(request.op));
    const std::span<Arg> args = request.arena.allocate(rule->schema.parameters().size());
    rule->schema.bind(request.args, args);
    std::vector<Result> results;
    applyRule(*rule, request.env, args, results);
    return results;
  }

  void writeResults(const CallRequest& request, const std::vector<Result>& results) {
    ValueWriter values(json_);
    for (const auto& [number, storage] : request.storages) values.storages().assign(storage.get(), number);
    json_.raw(R"({"out":[)").join(results, [&](const Result& result) { values.argument(Arg::ofResult(result)); });
    json_.raw("]");

    const ShapeEnv& env = request.env;
    if (!env.symbols().empty()) {
      auto write = [&](const Guard& guard) { values.condition(guard.condition); };
      json_.raw(R"(,"symbols":)");
      values.symbols(env);
      json_.raw(R"(,"guards":[)").join(env.guards(), write);
      json_.raw(R"(],"layout_guards":[)").join(env.layoutGuards(), write);
      json_.raw(R"(],"facts":[)").join(env.facts(), write).raw("]");
    }
    if (values.hasDefinitions()) {
      json_.raw(R"(,"definitions":)");
      values.definitions();
    }
    json_.raw("}");
  }

  const RuleTable& rules_;
  std::string text_;
  JsonWriter json_;
};

CallOracle::CallOracle(const RuleTable& rules) : state_(std::make_unique<State>(rules)) {}

CallOracle::~CallOracle() = default;

std::string CallOracle::answer(std::string_view request) { return state_->answer(request); }

}  // namespace metatrace
