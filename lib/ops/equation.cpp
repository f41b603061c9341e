#include "equation.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringExtras.h>

#include <array>

namespace metatrace {
namespace {

/// It sorts before every letter, which is the ellipsis's place among the axes that an equation leaves implicit.
constexpr char kEllipsis = '.';
constexpr size_t kLabelCount = 'z' + 1;

/// One character a label, without spaces.
std::string labelsOf(OpCall& op, llvm::StringRef term) {
  std::string labels;
  while (!term.empty()) {
    if (term.consume_front("...")) {
      op.require(!llvm::is_contained(labels, kEllipsis), "a term has more than one ellipsis");
      labels += kEllipsis;
      continue;
    }
    op.require(term.front() == ' ' || llvm::isAlpha(term.front()), "'{}' is not a subscript", term.front());
    if (term.front() != ' ') labels += term.front();
    term = term.drop_front();
  }
  return labels;
}

/// How many of the operand's dimensions its ellipsis covers.
int64_t ellipsisRank(OpCall& op, const std::string& labels, const MetaTensor& operand) {
  const bool hasEllipsis = llvm::is_contained(labels, kEllipsis);
  const int64_t named = std::ssize(labels) - (hasEllipsis ? 1 : 0);
  op.require(hasEllipsis ? named <= operand.rank() : named == operand.rank(), "{} cannot take {} subscripts", operand,
             named);
  return operand.rank() - named;
}

}  // namespace

Equation parseEquation(OpCall& op, std::string_view text, const TensorList& operands) {
  const auto [left, right] = llvm::StringRef(text).split("->");
  llvm::SmallVector<llvm::StringRef, 4> terms;
  left.split(terms, ',');
  op.require(terms.size() == operands.size(), "the equation has {} terms for {} operands", terms.size(),
             operands.size());

  llvm::SmallVector<std::string, 4> labels;
  std::array<int64_t, kLabelCount> uses = {};
  int64_t widestEllipsis = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    labels.push_back(labelsOf(op, terms[i]));
    for (const char label : labels[i]) ++uses[label];
    widestEllipsis = std::max(widestEllipsis, ellipsisRank(op, labels[i], *operands[i]));
  }

  Equation equation;
  std::array<std::optional<int64_t>, kLabelCount> firstAxis;
  auto place = [&](size_t label) {
    firstAxis[label] = equation.axisCount;
    equation.axisCount += label == kEllipsis ? widestEllipsis : 1;
  };
  for (const char label : labelsOf(op, right)) {
    op.require(label == kEllipsis || uses[label] > 0, "the result's subscript {} is in no operand", label);
    op.require(!firstAxis[label], "the result repeats the subscript {}", label);
    place(label);
  }
  if (left.size() == text.size())
    for (size_t label = 0; label < kLabelCount; ++label)
      if (label == kEllipsis || uses[label] == 1) place(label);
  equation.resultRank = equation.axisCount;
  for (size_t label = 0; label < kLabelCount; ++label)
    if (uses[label] > 0 && !firstAxis[label]) place(label);

  for (size_t i = 0; i < labels.size(); ++i) {
    Ints& axes = equation.operandAxes.emplace_back();
    for (const char label : labels[i]) {
      const int64_t end = *firstAxis[label] + (label == kEllipsis ? widestEllipsis : 1);
      const int64_t count = label == kEllipsis ? ellipsisRank(op, labels[i], *operands[i]) : 1;
      for (int64_t axis = end - count; axis < end; ++axis) axes.push_back(axis);
    }
  }
  return equation;
}

}  // namespace metatrace
