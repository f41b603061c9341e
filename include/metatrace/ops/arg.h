#pragma once

#include "metatrace/tensor/container.h"

namespace metatrace {

struct Complex {
  double real;
  double imag;
};

/// One result of an operator. The first alternative is None.
using Result = std::variant<std::monostate, MetaTensor, SymInt, SymBool, SymFloat, Complex, SharedContainer>;

inline Result resultOf(const SymScalar& scalar) {
  return std::visit([](auto value) { return Result(value); }, scalar);
}

/// A rule can tell its result's dtype, but not even its rank.
class UnknownRank : public Unsupported {
public:
  UnknownRank(DType dtype, const std::string& why) : Unsupported(why), dtype(dtype) {}
  DType dtype;
};

/// One argument of an operator. It owns nothing: tensors, strings and lists must outlive it.
class Arg {
public:
  enum class Kind : uint8_t {
    None,
    Tensor,
    Int,
    Bool,
    Float,
    Complex,
    String,
    DType,
    Device,
    Layout,
    MemoryFormat,
    List,
    /// The number of a value or of a subgraph. A graph resolves these, so a rule never sees one.
    Value,
    Graph,
    Container,
  };

  Arg() : tensor_(nullptr) {}
  explicit Arg(const MetaTensor* tensor) : kind_(Kind::Tensor), tensor_(tensor) {}
  explicit Arg(const Container* container) : kind_(Kind::Container), container_(container) {}
  explicit Arg(SymInt value) : kind_(Kind::Int), int_(value) {}
  explicit Arg(SymBool value) : kind_(Kind::Bool), bool_(value) {}
  explicit Arg(SymFloat value) : kind_(Kind::Float), float_(value) {}
  explicit Arg(Complex value) : kind_(Kind::Complex), complex_(value) {}
  explicit Arg(std::string_view value) : kind_(Kind::String), string_(value) {}
  explicit Arg(DType value) : kind_(Kind::DType), dtype_(value) {}
  explicit Arg(Device value) : kind_(Kind::Device), device_(value) {}
  explicit Arg(Layout value) : kind_(Kind::Layout), layout_(value) {}
  explicit Arg(MemoryFormat value) : kind_(Kind::MemoryFormat), format_(value) {}

  static Arg ofScalar(const SymScalar& value) {
    return std::visit([](auto scalar) { return Arg(scalar); }, value);
  }
  /// A tensor argument points into `result`.
  static Arg ofResult(const Result& result) {
    if (const auto* tensor = std::get_if<MetaTensor>(&result)) return Arg(tensor);
    if (const auto* integer = std::get_if<SymInt>(&result)) return Arg(*integer);
    if (const auto* truth = std::get_if<SymBool>(&result)) return Arg(*truth);
    if (const auto* real = std::get_if<SymFloat>(&result)) return Arg(*real);
    if (const auto* container = std::get_if<SharedContainer>(&result)) return Arg(container->get());
    return std::holds_alternative<Complex>(result) ? Arg(std::get<Complex>(result)) : Arg();
  }
  static Arg ofList(std::span<const Arg> items) {
    Arg list;
    list.kind_ = Kind::List;
    list.list_ = {items.data(), items.size()};
    return list;
  }
  static Arg ofValue(uint32_t number) { return {Kind::Value, number}; }
  static Arg ofGraph(uint32_t number) { return {Kind::Graph, number}; }

  Kind kind() const { return kind_; }
  bool isNone() const { return kind_ == Kind::None; }
  bool isTensor() const { return kind_ == Kind::Tensor; }
  bool isList() const { return kind_ == Kind::List; }
  /// An integer, a boolean, a float or a complex number.
  bool isNumber() const { return kind_ >= Kind::Int && kind_ <= Kind::Complex; }

  /// Each throws InputError for an argument of another kind. As in Python, a boolean serves as an integer and either
  /// as a float, and an integer serves as a condition.
  const MetaTensor& tensor() const { return *expect(Kind::Tensor).tensor_; }
  const Container& container() const { return *expect(Kind::Container).container_; }
  SymInt symInt() const { return kind_ == Kind::Bool ? asInt(bool_) : expect(Kind::Int).int_; }
  SymBool symBool() const { return kind_ == Kind::Int ? int_ != 0 : expect(Kind::Bool).bool_; }
  SymFloat symFloat() const {
    return kind_ == Kind::Int || kind_ == Kind::Bool ? toFloat(symInt()) : expect(Kind::Float).float_;
  }
  /// Any number but a complex one.
  SymScalar scalar() const;
  Complex complex() const { return expect(Kind::Complex).complex_; }
  std::string_view string() const { return expect(Kind::String).string_; }
  DType dtype() const { return expect(Kind::DType).dtype_; }
  Device device() const { return expect(Kind::Device).device_; }
  Layout layout() const { return expect(Kind::Layout).layout_; }
  MemoryFormat memoryFormat() const { return expect(Kind::MemoryFormat).format_; }
  std::span<const Arg> list() const { return {expect(Kind::List).list_.items, list_.count}; }
  uint32_t value() const { return expect(Kind::Value).number_; }
  uint32_t graph() const { return expect(Kind::Graph).number_; }

  /// For a tensor, its dtype. For a number, the widest of its kind: bool, int64, float64 or complex128.
  DType elementType() const;

private:
  struct Items {
    const Arg* items;
    size_t count;
  };

  Arg(Kind kind, uint32_t number) : kind_(kind), number_(number) {}
  const Arg& expect(Kind kind) const {
    if (kind_ != kind) throwWrongKind(kind);
    return *this;
  }
  [[noreturn]] void throwWrongKind(Kind expected) const;

  Kind kind_ = Kind::None;
  union {
    const MetaTensor* tensor_;
    const Container* container_;
    SymInt int_;
    SymBool bool_;
    SymFloat float_;
    Complex complex_;
    std::string_view string_;
    DType dtype_;
    Device device_;
    Layout layout_;
    MemoryFormat format_;
    Items list_;
    uint32_t number_;
  };
};

/// "a tensor", "an integer".
std::string_view describe(Arg::Kind kind);

/// Visits the tensors among the arguments, and those in lists.
template <class Visit>
void forEachTensor(std::span<const Arg> args, const Visit& visit) {
  for (const Arg& arg : args) {
    if (arg.isTensor()) visit(arg.tensor());
    if (arg.isList()) forEachTensor(arg.list(), visit);
  }
}

/// Owns the lists, strings and tensors that arguments point to. What it holds never moves, and a copy shares it.
class ArgArena {
public:
  /// Filled with None.
  std::span<Arg> allocate(size_t count);
  std::span<const Arg> save(std::span<const Arg> args);
  std::string_view save(std::string_view text);
  const MetaTensor* save(MetaTensor tensor);
  void clear();

private:
  struct State;
  State& state();

  std::shared_ptr<State> state_;
};

}  // namespace metatrace
