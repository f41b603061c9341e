#pragma once

#include "metatrace/ops/schema.h"

#include <functional>

namespace metatrace {

class OpCall;

/// Checks the operands, computes the results' metadata and returns them through the call.
using RuleFunction = std::function<void(OpCall&)>;

/// How an in-place or `out=` form stores the result that the functional rule computed.
struct Writing {
  /// The destination may have any dtype that the result can be cast to. Otherwise the two must be equal.
  bool casts = false;
  /// A destination that has to be resized becomes contiguous. Otherwise it takes the result's strides.
  bool resizesContiguous = false;
  /// The destination may be expanded, so that several elements share one location.
  bool allowsExpanded = false;
  /// An `out=` tensor takes the result's strides even if it has its sizes already.
  bool restrides = false;
};

struct Rule {
  enum class Form : uint8_t { Functional, InPlace, Out };

  /// `aten.add.Tensor`.
  std::string_view name;
  Schema schema;
  RuleFunction function;
  Form form = Form::Functional;
  Writing writing = {};
  /// For the Out form: how many of the last parameters are destinations.
  uint8_t destinations = 0;
  /// Its new results require grad when an operand does and grad mode is on.
  bool isDifferentiable = true;
  /// It changes the data of the parameters that the schema marks, not only their metadata.
  bool writesData = false;
};

/// The rules, by operator name. A table that no one changes may be read from any number of threads.
class RuleTable {
public:
  /// Derives further forms from the rule just added.
  class Entry {
  public:
    /// `aten.add.Tensor` gives `aten.add_.Tensor`, unless another full name is given.
    Entry& inPlace(Writing writing = {}, std::string_view name = {});
    /// Adds the overload with keyword-only destinations: `out("dim_max", {}, {"max", "max_values"})`.
    Entry& out(std::string_view overload = "out", Writing writing = {},
               std::initializer_list<std::string_view> destinations = {"out"});
    /// Results never require grad, as with `zeros_like`. Call it before deriving other forms.
    Entry& nonDifferentiable();
    /// The operator changes its marked parameters' metadata alone, as `t_` does.
    Entry& keepsData();

  private:
    friend class RuleTable;
    Entry(RuleTable& table, Rule& rule) : table_(table), rule_(rule) {}
    Rule& derive(std::string_view name, std::string_view schema, Rule::Form form, Writing writing);

    RuleTable& table_;
    Rule& rule_;
  };

  RuleTable();
  RuleTable(RuleTable&&) noexcept;
  RuleTable& operator=(RuleTable&&) noexcept;
  ~RuleTable();

  /// The built-in rules, made on first use.
  static const RuleTable& builtin();
  /// A new table with the built-in rules, to add more to.
  static RuleTable withBuiltins();

  /// Throws InputError if the schema is malformed or the name is taken.
  Entry add(std::string_view name, std::string_view schema, RuleFunction function);
  /// Frees the name, if it is taken, so that another rule can have it. The forms derived from it stay.
  void remove(std::string_view name);

  /// Null if there is no rule. A rule lives as long as its table.
  const Rule* find(std::string_view name) const;
  /// Sorted by name.
  std::vector<const Rule*> all() const;

private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Runs a rule under this thread's modes, and appends its results, with lists flattened. `args` are in the schema's
/// order. Throws ShapeError if eager would refuse the call, and Unsupported if the results cannot be known.
void applyRule(const Rule& rule, ShapeEnv& env, std::span<const Arg> args, std::vector<Result>& results);

}  // namespace metatrace
