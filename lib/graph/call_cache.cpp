#include "call_cache.h"

#include "metatrace/tensor/modes.h"

#include <llvm/ADT/STLExtras.h>

#include <bit>

namespace metatrace {
namespace {

/// Operands and results are compared pairwise, and a long list seldom repeats.
constexpr size_t kMostTensors = 32;

template <class Handle>
uint64_t wordOf(Handle handle) {
  return std::bit_cast<uint64_t>(handle);
}

/// Small enumerations and flags, 16 bits each.
template <class... Parts>
uint64_t packed(Parts... parts) {
  static_assert(sizeof...(Parts) <= 4 && ((sizeof(Parts) <= 2) && ...));
  uint64_t word = 0;
  ((word = word << 16 | static_cast<uint16_t>(parts)), ...);
  return word;
}

}  // namespace

size_t CallCache::KeyTraits::operator()(const Key& key) const {
  uint64_t hash = 0;
  for (const uint64_t word : key) hash = (std::rotl(hash, 23) ^ word) * 0x9E3779B97F4A7C15U;
  return hash;
}

bool CallCache::KeyTraits::operator()(const Key& a, const Key& b) const {
  return std::equal(a.begin(), a.end(), b.begin(), b.end());
}

bool CallCache::describe(const MetaTensor& tensor, Key& key) {
  Storage& storage = *tensor.storage();
  if (storage.contents() || slots_.size() == 2 * kMostTensors) return false;
  for (size_t slot = 0; slot < slots_.size(); slot += 2) {
    if (!slots_[slot]->sharesStorageWith(tensor)) continue;
    key.push_back(slot);
    return slots_[slot]->isSameAs(tensor);
  }
  const TensorMeta& meta = tensor.meta();
  const Device device = storage.device();
  key.append({{slots_.size(), packed(static_cast<uint16_t>(tensor.rank()), meta.dtype, device.type, device.index),
               packed(meta.isConj, meta.isNeg, meta.requiresGrad, meta.isWrappedNumber),
               packed(storage.mayHideZeroStride(), static_cast<bool>(tensor.base())), storage.version(),
               wordOf(storage.nbytes()), wordOf(meta.offset), wordOf(meta.hasExactUnitStrides)}});
  for (const SymInt size : meta.sizes) key.push_back(wordOf(size));
  for (const SymInt stride : meta.strides) key.push_back(wordOf(stride));
  slots_.append({&tensor, &tensor.base()});
  return true;
}

bool CallCache::describe(const Arg& arg, Key& key) {
  auto add = [&](auto... words) {
    (key.push_back(words), ...);
    return true;
  };
  add(packed(arg.kind()));
  switch (arg.kind()) {
  case Arg::Kind::None: return true;
  case Arg::Kind::Tensor: return describe(arg.tensor(), key);
  case Arg::Kind::Int: return add(wordOf(arg.symInt()));
  case Arg::Kind::Bool: return add(wordOf(arg.symBool()));
  case Arg::Kind::Float: return add(wordOf(arg.symFloat().node()), wordOf(arg.symFloat().constant().value_or(0)));
  case Arg::Kind::DType: return add(packed(arg.dtype()));
  case Arg::Kind::Device: return add(packed(arg.device().type, arg.device().index));
  case Arg::Kind::Layout: return add(packed(arg.layout()));
  case Arg::Kind::MemoryFormat: return add(packed(arg.memoryFormat()));
  case Arg::Kind::String: return add(arg.string().size()) && llvm::all_of(arg.string(), add);
  case Arg::Kind::List:
    return add(arg.list().size()) && llvm::all_of(arg.list(), [&](const Arg& item) { return describe(item, key); });
  default: return false;
  }
}

bool CallCache::describe(const Rule& rule, std::span<const Arg> args, Key& key) {
  const Modes& modes = currentModes();
  if (rule.writesData || modes.cpuAutocast || modes.cudaAutocast) return false;
  slots_.clear();
  key.append({{wordOf(&rule), packed(modes.isGradEnabled, modes.guardsRanks)}});
  return llvm::all_of(args, [&](const Arg& arg) { return describe(arg, key); });
}

CallCache::Slot CallCache::slotFor(const MetaTensor& tensor, Recipe& recipe) {
  auto find = [&](const auto& matches) {
    const auto* found = llvm::find_if(slots_, [&](const MetaTensor* other) { return *other && matches(*other); });
    return found == slots_.end() ? kNoSlot : static_cast<Slot>(found - slots_.begin());
  };
  if (const Slot same = find([&](const MetaTensor& other) { return other.isSameAs(tensor); }); same != kNoSlot)
    return same;
  const Slot base = tensor.base() ? slotFor(tensor.base(), recipe) : kNoSlot;
  const Slot sharer = find([&](const MetaTensor& other) { return other.sharesStorageWith(tensor); });
  Made& made = recipe.made.emplace_back(Made{tensor, sharer, base});
  if (sharer == kNoSlot) made.storage = *tensor.storage();
  slots_.push_back(&tensor);
  return slots_.size() - 1;
}

std::optional<CallCache::Recipe> CallCache::recipeFor(std::span<const Result> results) {
  if (results.size() > kMostTensors) return std::nullopt;
  Recipe recipe;
  for (const Result& result : results) {
    const auto* tensor = std::get_if<MetaTensor>(&result);
    if (std::holds_alternative<SharedContainer>(result) || (tensor && tensor->storage()->contents()))
      return std::nullopt;
    if (tensor)
      recipe.results.emplace_back(slotFor(*tensor, recipe));
    else
      recipe.results.emplace_back(result);
  }
  return recipe;
}

void CallCache::follow(const Recipe& recipe, std::vector<Result>& results) {
  made_.clear();
  made_.reserve(recipe.made.size());  // The slots point into it.
  for (const Made& made : recipe.made) {
    const auto* fresh = std::get_if<Storage>(&made.storage);
    made_.push_back(
        made.like.onStorage(fresh ? std::make_shared<Storage>(*fresh) : slots_[std::get<Slot>(made.storage)]->storage(),
                            made.base == kNoSlot ? MetaTensor() : *slots_[made.base]));
    slots_.push_back(&made_.back());
  }
  for (const auto& result : recipe.results) {
    if (const auto* slot = std::get_if<Slot>(&result))
      results.emplace_back(*slots_[*slot]);
    else
      results.push_back(std::get<Result>(result));
  }
}

void CallCache::apply(const Rule& rule, ShapeEnv& env, std::span<const Arg> args, std::vector<Result>& results) {
  if (revision_ != env.revision() && !recipes_.empty()) recipes_ = Recipes();  // `clear` would keep the buckets.
  revision_ = env.revision();
  Key key;
  if (!describe(rule, args, key)) return applyRule(rule, env, args, results);
  if (const auto found = recipes_.find(key); found != recipes_.end()) return follow(found->second, results);

  const size_t first = results.size();
  applyRule(rule, env, args, results);
  Key after;
  const bool changedNothing = env.revision() == revision_ && describe(rule, args, after) && KeyTraits()(key, after);
  if (!changedNothing || RuleTable::builtin().find(rule.name) != &rule) return;
  if (std::optional<Recipe> recipe = recipeFor(std::span(results).subspan(first)))
    recipes_.emplace(std::move(key), std::move(*recipe));
}

}  // namespace metatrace
