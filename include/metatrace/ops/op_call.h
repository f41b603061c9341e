#pragma once

#include "metatrace/ops/operand.h"
#include "metatrace/ops/rule_table.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"

#include <array>

namespace metatrace {

namespace detail {
class StepRecorder;
}

/// A parameter, by position or by name. A name that the schema lacks reads as None, so one rule serves overloads that
/// differ in their parameters.
class ArgKey {
public:
  template <std::integral Int>
  ArgKey(Int position) : position_(position) {}
  template <size_t N>
  ArgKey(const char (&name)[N]) : name_(name, N - 1) {}

private:
  friend class OpCall;
  size_t position_ = 0;
  std::string_view name_;
};

/// What a rule sees of one call: its arguments, the ways to ask about sizes, and the ways to make results.
/// A message gives the reason alone. The framework adds the operator, the operands and the source line.
class OpCall {
public:
  OpCall(const Rule& rule, ShapeEnv& env, std::span<const Arg> args, std::vector<Result>& results,
         detail::StepRecorder* recorder = nullptr);

  const Rule& rule() const { return rule_; }
  ShapeEnv& env() const { return env_; }

  // Arguments.

  std::span<const Arg> args() const { return args_; }
  const Arg& arg(ArgKey key) const {
    const size_t position = positionOf(key);
    return position < args_.size() ? args_[position] : none_;
  }
  bool isNone(ArgKey key) const { return arg(key).isNone(); }

  /// A number given in a tensor's place becomes a wrapped number with no dimensions.
  const MetaTensor& tensor(ArgKey key) {
    const Arg& given = arg(key);
    return given.isNumber() ? wrapNumber(given) : given.tensor();
  }
  const MetaTensor* optionalTensor(ArgKey key) { return isNone(key) ? nullptr : &tensor(key); }
  /// None reads as an empty list, here and in the other lists.
  TensorList tensors(ArgKey key) const;

  SymInt symInt(ArgKey key) const { return arg(key).symInt(); }
  std::optional<SymInt> optionalSymInt(ArgKey key) const { return optional(key, &Arg::symInt); }
  /// A lone integer given for `int[2]` is repeated.
  Dims symInts(ArgKey key) const;
  SymFloat symFloat(ArgKey key) const { return arg(key).symFloat(); }

  /// These freeze a symbolic argument with a guard. Use them for dimension numbers and flags, never for sizes.
  int64_t integer(ArgKey key) { return specialize(symInt(key)); }
  std::optional<int64_t> optionalInteger(ArgKey key) {
    return isNone(key) ? std::nullopt : std::optional(integer(key));
  }
  Ints integers(ArgKey key);
  /// None reads as false.
  bool flag(ArgKey key) { return !isNone(key) && decide(arg(key).symBool(), "a flag's value"); }
  /// Throws Unsupported for a symbolic float.
  double real(ArgKey key) const;

  std::string_view string(ArgKey key) const { return arg(key).string(); }
  std::optional<DType> optionalDType(ArgKey key) const { return optional(key, &Arg::dtype); }
  std::optional<Device> optionalDevice(ArgKey key) const { return optional(key, &Arg::device); }
  std::optional<MemoryFormat> optionalMemoryFormat(ArgKey key) const { return optional(key, &Arg::memoryFormat); }

  /// The tensor that a derived in-place or `out=` form will store that result in. Null in the functional form.
  const MetaTensor* destination(size_t result = 0) const;

  // Questions. Prefer an exact formula (`min`, `max`, `select`) to a decision.

  /// Records nothing.
  bool proves(SymBool claim) const { return env_.proves(claim); }

  /// States what eager needs: proved, recorded as a guard, or an error. The message describes the failure.
  template <class... Args>
  void require(SymBool condition, fmt::format_string<Args...> message, Args&&... args) {
    if (!env_.proves(condition)) requireUnproved(condition, message, fmt::make_format_args(args...));
  }
  /// Fails with "`what` differ: a and b". Returns the one that later formulas had best be built from.
  SymInt requireEqual(SymInt a, SymInt b, std::string_view what) { return a.isSameAs(b) ? a : unify(a, b, what); }
  void requireEqual(const Dims& a, const Dims& b, std::string_view what);

  /// Picks a branch on which a rank, a size or a dtype hangs, and records a guard.
  bool decide(SymBool condition, std::string_view question) {
    return condition.isConstant() ? condition.isTrue() : env_.decide(condition, question);
  }
  /// Picks a branch on which only strides, offsets or sharing hang, and records a layout guard.
  bool decideLayout(SymBool condition, std::string_view question) { return env_.decideLayout(condition, question); }
  /// Freezes a value with a guard, as when it is the number of results.
  int64_t specialize(SymInt value, std::string_view question = "a value that must be a plain integer") {
    return value.isInline() ? value.inlineValue() : env_.specialize(value, question);
  }

  /// Eager refuses the call.
  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) const {
    throwShapeError(message, fmt::make_format_args(args...));
  }
  /// Eager may accept the call, but its results cannot be known.
  [[noreturn]] static void unsupported(std::string_view why);

  /// A dimension number in [0, rank), where a negative one counts from the end. Rank 0 counts as 1, as in eager.
  int64_t wrapDim(int64_t dim, int64_t rank) const;

  // New tensors, each on a storage of its own.

  /// Where new tensors go: the first operand's device that is not the CPU, until `setDevice`.
  Device device() const { return device_; }
  void setDevice(Device device) { device_ = device; }
  /// Whether new floating and complex tensors require grad.
  bool tracksGrad() const { return tracksGrad_; }

  /// These three require that no size is negative.
  MetaTensor newContiguous(const Dims& sizes, DType dtype) {
    return newDense(sizes, {contiguousStrides(sizes)}, dtype);
  }
  MetaTensor newDense(const Dims& sizes, MemoryFormat format, DType dtype) {
    return newDense(sizes, {denseStrides(sizes, format)}, dtype);
  }
  /// The strides leave no gap and no overlap.
  MetaTensor newDense(const Dims& sizes, Strides strides, DType dtype);
  /// `empty_strided`.
  MetaTensor newStrided(const Dims& sizes, const Dims& strides, DType dtype);
  /// `empty_like`.
  MetaTensor newLike(const MetaTensor& tensor, std::optional<DType> dtype = std::nullopt,
                     MemoryFormat format = MemoryFormat::Preserve);

  /// Keeps a temporary alive until the call ends, so that it can go in a TensorList.
  const MetaTensor& keep(MetaTensor tensor) { return *arena_.save(std::move(tensor)); }

  /// What the destination becomes when `result` is stored in it. A derived form does this by itself.
  MetaTensor writeInPlace(const MetaTensor& destination, const MetaTensor& result, Writing writing = {});
  MetaTensor writeOut(const MetaTensor& destination, const MetaTensor& result, Writing writing = {});

  /// Says that this call leaves the data of its marked parameters as it is, as `dropout_` does outside training.
  void writesNothing() { writes_ = false; }
  bool writes() const { return writes_; }

  // Calls of other operators, which are the steps of a composite one.

  /// The first result, which is null for None.
  MetaTensor call(std::string_view op, std::initializer_list<Operand> args) { return callFor<1>(op, args)[0]; }
  /// The first N results: `auto [output, mask] = op.callFor<2>(...)`.
  template <size_t N>
  std::array<MetaTensor, N> callFor(std::string_view op, std::initializer_list<Operand> args) {
    std::vector<Result> results = callAll(op, {args.begin(), args.size()});
    std::array<MetaTensor, N> tensors;
    for (size_t i = 0; i < N; ++i)
      if (auto* tensor = std::get_if<MetaTensor>(&results.at(i))) tensors[i] = std::move(*tensor);
    return tensors;
  }
  std::vector<Result> callAll(std::string_view op, std::span<const Operand> args);
  /// `args` are in the schema's order.
  std::vector<Result> callAll(const Rule& rule, std::span<const Arg> args);

  /// Null unless the steps are being recorded.
  detail::StepRecorder* recorder() const { return recorder_; }

  /// For a `CountFunction`, what the call returned. `result` calls `unsupported` unless that is a tensor.
  std::span<const Result> results() const { return results_; }
  const MetaTensor& result(size_t index = 0) const;
  /// Says that the scratch memory that is being counted may be less.
  void countsAtMost() { isUpperBound_ = true; }
  bool isUpperBound() const { return isUpperBound_; }

  // Results. Each call appends, and a list is its items in turn. A null tensor is None.

  void returnsAll(std::span<const Result> results);
  template <class... Values>
  void returns(Values&&... values) {
    (append(std::forward<Values>(values)), ...);
  }

private:
  size_t positionOf(const ArgKey& key) const {
    return key.name_.empty() ? key.position_ : rule_.schema.find(key.name_).value_or(args_.size());
  }
  template <class T>
  std::optional<T> optional(ArgKey key, T (Arg::*read)() const) const {
    const Arg& given = arg(key);
    return given.isNone() ? std::nullopt : std::optional<T>((given.*read)());
  }

  void append(MetaTensor tensor);
  void append(const SymScalar& value);
  void append(Complex value);
  void append(SharedContainer container);
  const MetaTensor& wrapNumber(const Arg& number);
  void requireUnproved(SymBool condition, fmt::string_view message, fmt::format_args args);
  [[noreturn]] static void throwShapeError(fmt::string_view message, fmt::format_args args);
  SymInt unify(SymInt a, SymInt b, std::string_view what);
  void requireWritable(const MetaTensor& destination, const MetaTensor& result, Writing writing);

  const Rule& rule_;
  ShapeEnv& env_;
  std::span<const Arg> args_;
  std::vector<Result>& results_;
  detail::StepRecorder* recorder_;
  ArgArena arena_;
  Arg none_;
  Device device_;
  bool tracksGrad_ = false;
  bool writes_ = true;
  bool isUpperBound_ = false;
};

}  // namespace metatrace
