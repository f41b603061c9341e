// The maximum of many polynomials.
//
// Each atom is written as its lower bound plus something that is not negative, so a polynomial becomes a vector of
// coefficients of terms that are not negative. A value can be dropped if its vector is below that of another, or below
// a weighted mean of two others. The second case is what a stack of equal layers needs: activations fall and gradients
// rise by the same amount in each, so only the first and the last layer can hold the peak.

#include "bounds.h"
#include "metatrace/support/interruption.h"
#include "metatrace/symbolic/extremes.h"
#include "polynomial.h"
#include "prover.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

#include <numeric>
#include <random>

namespace metatrace {
namespace detail {
namespace {

using Indices = std::vector<size_t>;
using Vector = std::vector<int64_t>;

constexpr int64_t kHighestExpandedDegree = 8;
constexpr int64_t kLargestCoefficient = int64_t{1} << 61;
constexpr int kSamples = 48;
/// Among at most this many values every pair is tried, and among more only neighbours up to this far apart.
constexpr size_t kFew = 48;
/// Comparing takes time in proportion to values times monomials. Past both of these, none is dropped.
constexpr size_t kManyMonomials = 256;
constexpr size_t kManyCoefficients = size_t{1} << 17;

class Vectors {
public:
  /// Throws ShapeError if a coefficient is too large to compare.
  explicit Vectors(llvm::ArrayRef<SymInt> values) {
    for (const SymInt value : values) {
      checkInterruption();
      const Polynomial polynomial(value);
      Vector& row = rows_.emplace_back(1, checked(polynomial.constant()));
      for (const auto& [coefficient, monomial] : polynomial.terms()) {
        for (const auto& [column, weight] : expansionOf(monomial)) {
          if (column >= row.size()) row.resize(column + 1);
          row[column] = checked(row[column] + Wide(coefficient) * weight);
        }
      }
    }
    for (Vector& row : rows_) row.resize(columns_.size());
    for (size_t column = 0; column < columns_.size(); ++column)
      if (llvm::any_of(rows_, [&](const Vector& row) { return row[column] != rows_[0][column]; }))
        varying_.push_back(column);
  }

  /// Whether `c <= t*a + (1 - t)*b` in every column, for one t in [0, 1].
  bool isCovered(size_t c, size_t a, size_t b) const {
    Wide low = 0, lowScale = 1, high = 1, highScale = 1;
    for (const size_t column : varying_) {
      const Wide slope = Wide(rows_[a][column]) - rows_[b][column];
      const Wide needed = Wide(rows_[c][column]) - rows_[b][column];
      if (needed > std::max<Wide>(slope, 0)) return false;
      if (slope > 0 && needed * lowScale > low * slope) low = needed, lowScale = slope;
      if (slope < 0 && needed * highScale > high * slope) high = -needed, highScale = -slope;
    }
    return low * highScale <= high * lowScale;
  }

  /// Those that are the largest for some weights of the columns, and so are likely to cover the rest.
  Indices winners() const {
    std::mt19937 random;  // Seeded alike each time, so that a model always gets the same formula.
    Indices found;
    std::vector<double> weights(columns_.size());
    for (int sample = 0; sample < kSamples; ++sample) {
      for (double& weight : weights) weight = std::ldexp(1.0, static_cast<int>(random() % 48));
      std::pair<double, size_t> best{-HUGE_VAL, 0};
      for (size_t i = 0; i < rows_.size(); ++i)
        best = std::max(best, {std::inner_product(weights.begin(), weights.end(), rows_[i].begin(), 0.0), i});
      if (!llvm::is_contained(found, best.second)) found.push_back(best.second);
    }
    return found;
  }

private:
  using Term = std::vector<const Node*>;
  using Expansion = std::vector<std::pair<size_t, int64_t>>;

  static int64_t checked(Wide value) {
    if (magnitude(value) > kLargestCoefficient) throw ShapeError("a coefficient is too large");
    return static_cast<int64_t>(value);
  }

  size_t columnOf(const Term& term) { return columns_.try_emplace(term, columns_.size()).first->second; }

  Expansion expand(const Node* node) {
    const Monomial monomial(node);
    auto mayBeNegative = [](const Operand& factor) { return intervalOf(SymInt(factor.node)).lo < 0; };
    // With a column for either sign, only an equal coefficient covers it.
    if (llvm::any_of(monomial.factors(), mayBeNegative))
      return {{columnOf({nullptr, node}), 1}, {columnOf({node, nullptr}), -1}};
    if (monomial.degree() > kHighestExpandedDegree) return {{columnOf({nullptr, node}), 1}};
    std::vector<std::pair<Term, int64_t>> terms{{{}, 1}};
    for (const auto& [exponent, atom] : monomial.factors()) {
      const Wide least = intervalOf(SymInt(atom)).lo;
      for (int64_t power = 0; power < exponent; ++power) {
        for (size_t i = terms.size(); i-- > 0;) {
          if (least != 0) terms.emplace_back(terms[i].first, checked(terms[i].second * least));
          terms[i].first.push_back(atom);
        }
      }
    }
    Expansion expansion;
    for (const auto& [term, weight] : terms) expansion.emplace_back(columnOf(term), weight);
    return expansion;
  }

  const Expansion& expansionOf(const Node* monomial) {
    const auto [entry, isNew] = expansions_.try_emplace(monomial);
    if (isNew) entry->second = expand(monomial);
    return entry->second;
  }

  std::map<Term, size_t> columns_{{{}, 0}};
  llvm::DenseMap<const Node*, Expansion> expansions_;
  std::vector<Vector> rows_;
  /// The columns in which the rows differ.
  Indices varying_;
};

/// Whether two of the others, which may be one, cover `c`.
bool isCoveredBy(const Vectors& vectors, size_t c, const Indices& others) {
  checkInterruption();
  for (size_t i = 0; i < others.size(); ++i)
    for (size_t j = i; others[i] != c && j < others.size(); ++j)
      if (others[j] != c && vectors.isCovered(c, others[i], others[j])) return true;
  return false;
}

/// One at a time, so that no two drop each other.
template <class IsNeedless>
void dropEach(Indices& kept, const IsNeedless& isNeedless) {
  for (size_t at = kept.size(); at-- > 0;) {
    checkInterruption();
    if (isNeedless(at)) kept.erase(kept.begin() + static_cast<ptrdiff_t>(at));
  }
}

Indices uncovered(llvm::ArrayRef<SymInt> values) {
  const Vectors vectors(values);
  const Indices winners = vectors.winners();
  Indices kept;
  for (size_t c = 0; c < values.size(); ++c)
    if (llvm::is_contained(winners, c) || !isCoveredBy(vectors, c, winners)) kept.push_back(c);
  if (kept.size() > kFew) {
    dropEach(kept, [&](size_t at) {
      for (size_t before = at - std::min(at, kFew); before < at; ++before)
        for (size_t after = at + 1; after < std::min(kept.size(), at + kFew); ++after)
          if (vectors.isCovered(kept[at], kept[before], kept[after])) return true;
      return false;
    });
  }
  if (kept.size() <= kFew) dropEach(kept, [&](size_t at) { return isCoveredBy(vectors, kept[at], kept); });
  return kept;
}

bool areTooWideToCompare(llvm::ArrayRef<SymInt> values) {
  llvm::DenseSet<const Node*> monomials;
  for (const SymInt value : values) {
    const Polynomial polynomial(value);
    for (const Operand& term : polynomial.terms()) monomials.insert(term.node);
  }
  return values.size() > kFew && monomials.size() > kManyMonomials &&
         monomials.size() * values.size() > kManyCoefficients;
}

/// Those of the distinct values that the maximum needs, and perhaps more.
Indices contenders(llvm::ArrayRef<SymInt> values) {
  Indices kept(values.size());
  std::iota(kept.begin(), kept.end(), 0);
  try {
    kept = uncovered(values);
  } catch (const ShapeError&) {
    // The prover may still drop some.
  }
  // The prover knows more: upper bounds, guards, and how a quotient compares with its numerator.
  dropEach(kept, [&](size_t at) {
    for (size_t other = at - std::min(at, kFew); other < std::min(kept.size(), at + kFew); ++other)
      if (other != at && proves(values[kept[other]] >= values[kept[at]])) return true;
    return false;
  });
  return kept;
}

/// The terms that all values share, each with its smallest coefficient.
SymInt commonPart(llvm::ArrayRef<SymInt> values) {
  const Polynomial first(values.front());
  int64_t constant = first.constant();
  llvm::SmallVector<Operand, 8> terms(first.terms().begin(), first.terms().end());
  for (const SymInt value : values.drop_front()) {
    const Polynomial next(value);
    constant = std::min(constant, next.constant());
    for (Operand& term : terms) {
      const auto* same =
          llvm::partition_point(next.terms(), [&](const Operand& other) { return other.node->id < term.node->id; });
      term.number = same == next.terms().end() || same->node != term.node ? 0 : std::min(term.number, same->number);
    }
  }
  SumBuilder common;
  common.addTerm(std::max<int64_t>(constant, 0), nullptr);
  for (const Operand& term : terms)
    if (term.number > 0) common.addTerm(term.number, term.node);
  return common.finish();
}

}  // namespace
}  // namespace detail

SymInt maximum(std::span<const SymInt> values) {
  using namespace detail;
  std::vector<SymInt> distinct;
  llvm::DenseSet<const Node*> seen;
  std::optional<int64_t> constant;
  for (const SymInt value : values) {
    if (!formulaOf(value))
      constant = std::max(constant.value_or(INT64_MIN), literalOf(value));
    else if (seen.insert(value.node()).second)
      distinct.push_back(value);
  }
  if (constant) distinct.emplace_back(*constant);
  if (distinct.empty()) throw InputError("there is no maximum of no values");
  if (areTooWideToCompare(distinct)) return makeExtremum(*distinct.front().node()->context, Kind::Max, distinct);

  std::vector<SymInt> rest;
  for (const size_t index : contenders(distinct)) rest.push_back(distinct[index]);
  const SymInt common = commonPart(rest);
  for (SymInt& value : rest) value -= common;
  // In pairs, so that the formula stays shallow.
  for (size_t step = 1; step < rest.size(); step *= 2)
    for (size_t i = 0; i + step < rest.size(); i += 2 * step) rest[i] = max(rest[i], rest[i + step]);
  return common + rest.front();
}

}  // namespace metatrace
