#pragma once

// Reading and building integers as polynomials over atoms.

#include "context.h"

#include <llvm/ADT/SmallVector.h>

namespace metatrace::detail {

/// Any integer, seen as terms plus a constant.
class Polynomial {
public:
  explicit Polynomial(SymInt value) : single_{1, formulaOf(value)} {
    if (!single_.node)
      constant_ = literalOf(value);
    else if (single_.node->kind == Kind::Sum)
      constant_ = single_.node->value;
  }

  /// Valid while this view lives.
  llvm::ArrayRef<Operand> terms() const {
    if (!single_.node) return {};
    return single_.node->kind == Kind::Sum ? single_.node->operands() : llvm::ArrayRef(single_);
  }
  int64_t constant() const { return constant_; }
  /// The greatest common divisor of the coefficients, leaving out the constant.
  Wide content() const;

private:
  Operand single_;
  int64_t constant_ = 0;
};

/// Any monomial, seen as powers of atoms. Null is the monomial 1.
class Monomial {
public:
  explicit Monomial(const Node* node) : single_{1, node} {}

  /// Valid while this view lives.
  llvm::ArrayRef<Operand> factors() const {
    if (!single_.node) return {};
    return single_.node->kind == Kind::Product ? single_.node->operands() : llvm::ArrayRef(single_);
  }
  int64_t powerOf(const Node* atom) const;
  int64_t degree() const;

private:
  Operand single_;
};

/// Collects terms in any order, and yields their sum in normal form.
class SumBuilder {
public:
  /// A null monomial is 1.
  void addTerm(Wide coefficient, const Node* monomial);
  void add(SymInt value, Wide scale = 1);
  SymInt finish();

private:
  void combine();
  bool absorbRemainder();

  llvm::SmallVector<Operand, 8> terms_;
  Wide constant_ = 0;
};

inline SymInt valueOfMonomial(const Node* monomial) { return monomial ? SymInt(monomial) : SymInt(1); }

const Node* multiplyMonomials(const Node* a, const Node* b);
/// Empty unless `b` divides `a`.
std::optional<const Node*> divideMonomials(const Node* a, const Node* b);
const Node* gcdOfMonomials(const Node* a, const Node* b);
/// The largest monomial that divides every term of a value that is not 0.
const Node* commonMonomial(SymInt value);

/// `value / (coefficient * monomial)`, where that divides every term.
SymInt divideByTerm(SymInt value, Wide coefficient, const Node* monomial = nullptr);

struct Division {
  SymInt quotient;
  SymInt remainder;
};
/// Long division: `numerator == quotient * divisor + remainder` as polynomials. The divisor is not a constant.
Division dividePolynomials(SymInt numerator, SymInt divisor);

/// `value` as `scale * primitive + offset`, where the primitive has the form that comparisons use.
struct Scaled {
  const Node* primitive;
  Wide scale;
  int64_t offset;
};
/// For a value that is not a constant.
Scaled splitPrimitive(SymInt value);

/// `value` as `slope * atom + rest`. Empty if a higher power of the atom occurs.
struct Linear {
  SymInt slope;
  SymInt rest;
};
std::optional<Linear> splitLinear(SymInt value, const Node* atom);

/// The distinct atoms of the value's monomials, newest first. No atom occurs inside a later one.
llvm::SmallVector<const Node*, 8> atomsOf(SymInt value);

/// Interns an atom, or gives the constant that its bounds pin it to.
SymInt makeAtom(Context& context, Kind kind, llvm::ArrayRef<Operand> operands);
/// The Min or Max of distinct values, in canonical order. It proves nothing, and so drops none.
SymInt makeExtremum(Context& context, Kind kind, llvm::ArrayRef<SymInt> values);

}  // namespace metatrace::detail
