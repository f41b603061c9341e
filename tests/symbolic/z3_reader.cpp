#include "z3_reader.h"

#include <z3++.h>

#include <cctype>
#include <stdexcept>

namespace metatrace::test {
namespace {

/// Z3's own division keeps the remainder non-negative, where Python's gives it the divisor's sign.
z3::expr floorDivide(const z3::expr& a, const z3::expr& b) { return z3::ite(b > 0, a / b, -a / -b); }
z3::expr modulo(const z3::expr& a, const z3::expr& b) { return a - b * floorDivide(a, b); }
z3::expr real(const z3::expr& a) { return a.is_int() ? z3::to_real(a) : a; }
z3::expr roundDown(const z3::expr& a) { return {a.ctx(), Z3_mk_real2int(a.ctx(), real(a))}; }

class Reader {
public:
  Reader(z3::context& context, std::string text) : context_(context), text_(std::move(text)) {}

  z3::expr readAll() {
    z3::expr result = conditional();
    if (at_ != text_.size()) throw std::invalid_argument("cannot read " + text_.substr(at_) + " in " + text_);
    return result;
  }

  const std::vector<z3::expr>& variables() const { return variables_; }

private:
  /// Spaces are significant, as the printer writes them.
  bool accept(std::string_view token) {
    if (text_.compare(at_, token.size(), token) != 0) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) throw std::invalid_argument("expected " + std::string(token) + " in " + text_);
  }

  z3::expr conditional() {
    z3::expr value = disjunction();
    if (!accept(" if ")) return value;
    const z3::expr condition = disjunction();
    expect(" else ");
    return z3::ite(condition, value, conditional());
  }

  z3::expr disjunction() {
    const z3::expr left = conjunction();
    return accept(" or ") ? left || disjunction() : left;
  }

  z3::expr conjunction() {
    const z3::expr left = comparison();
    return accept(" and ") ? left && conjunction() : left;
  }

  z3::expr comparison() {
    if (accept("not ")) return !comparison();
    const z3::expr left = sum();
    if (accept(" == ")) return left == sum();
    if (accept(" != ")) return left != sum();
    if (accept(" <= ")) return left <= sum();
    if (accept(" >= ")) return left >= sum();
    if (accept(" < ")) return left < sum();
    return accept(" > ") ? left > sum() : left;
  }

  z3::expr sum() {
    z3::expr result = term();
    for (bool adds = false; (adds = accept(" + ")) || accept(" - ");) result = result + (adds ? term() : -term());
    return result;
  }

  z3::expr term() {
    for (z3::expr result = factor();;) {
      if (accept("*"))
        result = result * factor();
      else if (accept(" // "))
        result = floorDivide(result, factor());
      else if (accept(" % "))
        result = modulo(result, factor());
      else if (accept(" / "))
        result = real(result) / real(factor());
      else
        return result;
    }
  }

  z3::expr factor() {
    if (accept("-")) return -factor();
    const z3::expr base = primary();
    z3::expr result = base;
    for (int power = accept("**") ? std::stoi(word()) : 1; power > 1; --power) result = result * base;
    return result;
  }

  std::string word() {
    const size_t start = at_;
    while (at_ < text_.size() && (std::isalnum(text_[at_]) != 0 || text_[at_] == '.')) ++at_;
    if (at_ == start) throw std::invalid_argument("expected a value in " + text_);
    return text_.substr(start, at_ - start);
  }

  z3::expr primary() {
    if (accept("(")) return call("");
    const std::string name = word();
    if (accept("(")) return call(name);
    if (name == "True" || name == "False") return context_.bool_val(name == "True");
    if (std::isdigit(name[0]) == 0) return variables_.emplace_back(context_.int_const(name.c_str()));
    return name.find('.') == std::string::npos ? context_.int_val(name.c_str()) : context_.real_val(name.c_str());
  }

  z3::expr call(const std::string& name) {
    z3::expr a = conditional();
    while (accept(", ")) {
      const z3::expr b = conditional();
      a = z3::ite(name == "min" ? a < b : a > b, a, b);
    }
    expect(")");
    if (name == "floor") return roundDown(a);
    if (name == "ceil") return -roundDown(-a);
    if (name == "trunc") return z3::ite(a >= 0, roundDown(a), -roundDown(-a));
    if (name == "abs") return z3::ite(a >= 0, a, -a);
    if (name.empty() || name == "min" || name == "max") return a;
    throw std::invalid_argument("unknown function " + name);
  }

  z3::context& context_;
  std::string text_;
  size_t at_ = 0;
  std::vector<z3::expr> variables_;
};

}  // namespace

Verdict checkWithZ3(const std::string& claim, const std::string& given, int bound) {
  static z3::context context;
  z3::solver solver(context, z3::solver::simple());
  solver.set("rlimit", 5'000'000U);  // Counted work, so that the verdict does not hang on the machine's speed.
  Reader reader(context, "(" + (given.empty() ? "True" : given) + ") and not (" + claim + ")");
  solver.add(reader.readAll());
  if (bound > 0)
    for (const z3::expr& variable : reader.variables()) solver.add(-bound <= variable && variable <= bound);
  const z3::check_result counterexample = solver.check();
  return counterexample == z3::unsat ? Verdict::Holds : counterexample == z3::sat ? Verdict::Fails : Verdict::Unknown;
}

}  // namespace metatrace::test
