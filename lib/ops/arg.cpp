#include "metatrace/ops/arg.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Allocator.h>
#include <llvm/Support/StringSaver.h>

#include <forward_list>

namespace metatrace {

std::string_view describe(Arg::Kind kind) {
  constexpr std::string_view kNames[] = {"None",      "a tensor",        "an integer",
                                         "a boolean", "a float",         "a complex number",
                                         "a string",  "a dtype",         "a device",
                                         "a layout",  "a memory format", "a list",
                                         "a value",   "a subgraph",      "a sequence or an optional"};
  return kNames[static_cast<size_t>(kind)];
}

void Arg::throwWrongKind(Kind expected) const {
  throw InputError(fmt::format("expected {}, not {}", describe(expected), describe(kind_)));
}

SymScalar Arg::scalar() const {
  if (kind_ == Kind::Int) return int_;
  return kind_ == Kind::Bool ? SymScalar(bool_) : SymScalar(expect(Kind::Float).float_);
}

DType Arg::elementType() const {
  switch (kind_) {
  case Kind::Bool: return DType::Bool;
  case Kind::Int: return DType::Int64;
  case Kind::Float: return DType::Float64;
  case Kind::Complex: return DType::Complex128;
  default: return tensor().dtype();
  }
}

struct ArgArena::State {
  llvm::BumpPtrAllocator bytes;
  std::forward_list<MetaTensor> tensors;
};

ArgArena::State& ArgArena::state() {
  if (!state_) state_ = std::make_shared<State>();
  return *state_;
}

std::span<Arg> ArgArena::allocate(size_t count) {
  if (count == 0) return {};
  Arg* args = state().bytes.Allocate<Arg>(count);
  std::uninitialized_default_construct_n(args, count);
  return {args, count};
}

std::span<const Arg> ArgArena::save(std::span<const Arg> args) {
  const std::span<Arg> copy = allocate(args.size());
  llvm::copy(args, copy.begin());
  return copy;
}

std::string_view ArgArena::save(std::string_view text) {
  return llvm::StringSaver(state().bytes).save(llvm::StringRef(text));
}

const MetaTensor* ArgArena::save(MetaTensor tensor) { return &state().tensors.emplace_front(std::move(tensor)); }

void ArgArena::clear() {
  if (state_.use_count() != 1) return state_.reset();
  state_->bytes.Reset();
  state_->tensors.clear();
}

}  // namespace metatrace
