#pragma once

#include "metatrace/ops/rule_table.h"

namespace metatrace {

/// Answers operator calls that are written as JSON, as `meta-trace call` does. Each call has an environment of its own.
class CallOracle {
public:
  explicit CallOracle(const RuleTable& rules = RuleTable::builtin());
  CallOracle(const CallOracle&) = delete;
  CallOracle& operator=(const CallOracle&) = delete;
  ~CallOracle();

  /// One JSON object on one line, without the line end. A request that fails is answered, never thrown.
  std::string answer(std::string_view request);

private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace metatrace
