#include "call_cache.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <bit>

namespace metatrace {
namespace {

/// Of operands, and of results. They are compared pairwise, and a long list seldom repeats.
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

/// Never one of the two largest numbers, which DenseMap keeps for itself.
uint64_t hashOf(std::span<const uint64_t> words) {
  uint64_t hash = 0;
  for (const uint64_t word : words) hash = (std::rotl(hash, 23) ^ word) * 0x9E3779B97F4A7C15U;
  return hash >> 8;
}

}  // namespace

uint32_t CallCache::kindOf(const MetaTensor& tensor) {
  const TensorMeta& meta = tensor.meta();
  if (const auto known = kindByAddress_.find(&meta); known != kindByAddress_.end()) return known->second.first;
  std::vector<uint64_t> words{packed(meta.dtype),
                              packed(meta.isConj, meta.isNeg, meta.requiresGrad, meta.isWrappedNumber),
                              wordOf(meta.offset), wordOf(meta.hasExactUnitStrides)};
  words.reserve(words.size() + 2 * meta.sizes.size());
  for (const SymInt value : llvm::concat<const SymInt>(meta.sizes, meta.strides)) words.push_back(wordOf(value));
  const uint32_t kind = kinds_.try_emplace(std::move(words), kinds_.size()).first->second;
  kindByAddress_[&meta] = {kind, tensor};
  return kind;
}

bool CallCache::describe(const Inferred& value) {
  const MetaTensor* tensor = value.tensor();
  if (!tensor) {
    const auto* integer = std::get_if<SymInt>(&value.result);
    if (integer) key_.append({0, wordOf(*integer)});
    return integer != nullptr;
  }
  Storage& storage = *tensor->storage();
  if (storage.contents() || slots_.size() == 2 * kMostTensors) return false;
  for (size_t slot = 0; slot < slots_.size(); slot += 2) {
    if (!slots_[slot]->sharesStorageWith(*tensor)) continue;
    key_.append({1, slot});
    return slots_[slot]->isSameAs(*tensor);
  }
  const Device device = storage.device();
  key_.push_back(packed(true, device.type, device.index, static_cast<bool>(tensor->base())));
  key_.push_back(uint64_t{kindOf(*tensor)} << 32 | storage.version());
  key_.push_back(wordOf(storage.nbytes()));
  expanded_ |= uint64_t{storage.mayHideZeroStride()} << slots_.size();
  slots_.push_back(tensor);
  slots_.push_back(&tensor->base());
  return true;
}

bool CallCache::describe(std::span<const Arg> args) {
  for (const Arg& arg : args) {
    auto add = [&](auto... parts) { key_.push_back(uint64_t{packed(arg.kind())} << 56 | packed(parts...)); };
    auto addWord = [&](uint64_t word) {
      add();
      key_.push_back(word);
    };
    switch (arg.kind()) {
    case Arg::Kind::Value:
      add();
      if (!describe(inference_.values[arg.value()])) return false;
      break;
    case Arg::Kind::List:
      addWord(arg.list().size());
      if (!describe(arg.list())) return false;
      break;
    case Arg::Kind::None: add(); break;
    case Arg::Kind::Int: addWord(wordOf(arg.symInt())); break;
    case Arg::Kind::Bool: addWord(wordOf(arg.symBool())); break;
    case Arg::Kind::Float:
      if (arg.symFloat().node()) return false;
      addWord(wordOf(*arg.symFloat().constant()));
      break;
    case Arg::Kind::String:
      addWord(arg.string().size());
      llvm::append_range(key_, arg.string());
      break;
    case Arg::Kind::DType: add(arg.dtype()); break;
    case Arg::Kind::Device: add(arg.device().type, arg.device().index); break;
    case Arg::Kind::Layout: add(arg.layout()); break;
    case Arg::Kind::MemoryFormat: add(arg.memoryFormat()); break;
    default: return false;
    }
  }
  return true;
}

bool CallCache::describe(const Node& node) {
  const Modes& modes = currentModes();
  if (!node.rule || !node.rule->isWorthCaching || node.rule->writesData || node.outputs.size() > kMostTensors)
    return false;
  if (modes.cpuAutocast || modes.cudaAutocast) return false;
  uint64_t named = 1;
  for (const Arg& output : node.outputs) named = named << 1 | static_cast<uint64_t>(!output.isNone());
  const auto* known = llvm::find(modes_, modes);
  key_.assign({wordOf(node.rule), named, static_cast<uint64_t>(known - modes_.begin())});
  if (known == modes_.end()) modes_.push_back(modes);
  slots_.clear();
  expanded_ = 0;
  return describe(node.args);
}

bool CallCache::replay(const Node& node) {
  if (const uint64_t revision = inference_.env.revision(); std::exchange(revision_, revision) != revision) forget();
  isDescribed_ = describe(node);
  if (!isDescribed_) return false;
  key_.push_back(expanded_);
  const auto found = recipes_.find(hashOf(key_));
  if (found == recipes_.end() || found->second->key != key_) return false;
  follow(*found->second, node);
  return true;
}

void CallCache::follow(const Recipe& recipe, const Node& node) {
  for (const Slot slot : recipe.expanded) slots_[slot]->storage()->noteZeroStride();
  inference_.calls->set(&node - inference_.graph->nodes.data(), recipe.call);
  made_.clear();
  made_.reserve(recipe.made.size());  // The slots point into it.
  for (const Made& made : recipe.made) {
    const auto* fresh = std::get_if<Storage>(&made.storage);
    made_.push_back(
        made.like.onStorage(fresh ? std::make_shared<Storage>(*fresh) : slots_[std::get<Slot>(made.storage)]->storage(),
                            made.base == kNoSlot ? MetaTensor() : *slots_[made.base]));
    slots_.push_back(&made_.back());
  }
  auto result = recipe.results.begin();
  for (const Arg& output : node.outputs) {
    if (output.isNone()) continue;
    const auto* slot = std::get_if<Slot>(&*result);
    inference_.values[output.value()] = {slot ? Result(*slots_[*slot]) : std::get<Result>(*result),
                                         Inferred::Status::Exact};
    ++result;
  }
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

void CallCache::remember(const Node& node) {
  if (!std::exchange(isDescribed_, false) || inference_.env.revision() != revision_) return;
  Recipe recipe{key_, inference_.calls->of(&node - inference_.graph->nodes.data())};
  if (!describe(node) || !std::ranges::equal(key_.begin(), key_.end(), recipe.key.begin(), recipe.key.end() - 1))
    return;
  for (uint64_t bits = expanded_ & ~recipe.key.back(); bits != 0; bits &= bits - 1)
    recipe.expanded.push_back(std::countr_zero(bits));
  for (const Arg& output : node.outputs) {
    if (output.isNone()) continue;
    const Inferred& value = inference_.values[output.value()];
    if (value.container() || (value.tensor() && value.tensor()->storage()->contents())) return;
    if (value.tensor())
      recipe.results.emplace_back(slotFor(*value.tensor(), recipe));
    else
      recipe.results.emplace_back(value.result);
  }
  const uint64_t hash = hashOf(recipe.key);
  recipes_[hash] = std::make_unique<Recipe>(std::move(recipe));
}

}  // namespace metatrace
