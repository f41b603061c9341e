#pragma once

// What the files of the view family share.

#include "aten/views.h"

namespace metatrace::aten {

/// Computes a view of `self`, which is the call's first argument.
using ViewFunction = MetaTensor (*)(OpCall& op, const MetaTensor& self);

/// Registers a view operator, and derives the operators that follow from it.
class ViewRule {
public:
  /// `parameters` are those after `self`. The strings must outlive this object.
  ViewRule(RuleTable& rules, std::string_view name, std::string_view parameters, ViewFunction function);

  /// `aten.t.default` gives `aten.t_.default`, which changes the metadata of `self`, unless a name is given.
  ViewRule& inPlace(std::string_view name = {});
  /// `aten.t.default` gives `aten.t_copy.default`, which returns a contiguous copy, and its `out=` overload.
  ViewRule& copying(std::string_view outOverload = "out");
  /// The view operator's own definition.
  RuleTable::Entry& entry() { return entry_; }

private:
  std::string nameWith(std::string_view suffix) const;
  std::string schemaWith(std::string_view tensorType) const;

  RuleTable& rules_;
  std::string_view name_, parameters_;
  ViewFunction function_;
  RuleTable::Entry entry_;
};

inline ViewRule addView(RuleTable& rules, std::string_view name, std::string_view parameters, ViewFunction function) {
  return {rules, name, parameters, function};
}

/// `torch.atleast_1d`, `atleast_2d` or `atleast_3d`.
MetaTensor atLeastRank(OpCall& op, const MetaTensor& self, int64_t rank);
MetaTensor asStrided(OpCall& op, const MetaTensor& self, const Dims& sizes, const Dims& strides,
                     std::optional<SymInt> offset);
/// `Tensor.conj`, which is `self` unless it is complex.
MetaTensor conjugate(const MetaTensor& self);

void registerAxisRules(RuleTable& rules);
void registerConversionRules(RuleTable& rules);
void registerReinterpretRules(RuleTable& rules);
void registerReshapeRules(RuleTable& rules);
void registerSplitRules(RuleTable& rules);
void registerWindowRules(RuleTable& rules);

}  // namespace metatrace::aten
