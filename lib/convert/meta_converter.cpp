#include "metatrace/convert/meta_converter.h"

#include "checks.h"
#include "compare.h"
#include "overlap_table.h"
#include "storage_size.h"

namespace metatrace {
namespace {

using Symbols = Geometry::Symbols;

constexpr uint64_t kEveryDim = ~uint64_t{0};

uint64_t dynamicDimsOf(const ConvertOptions& options, int64_t rank) {
  if (!options.dynamicDims) return kEveryDim;
  uint64_t dims = 0;
  for (const int64_t dim : *options.dynamicDims) dims |= uint64_t{1} << (dim < 0 ? dim + rank : dim);
  return dims;
}

/// The dimensions of a base or an inner tensor do not correspond to the outer one's, so all are dynamic if any is.
Symbols symbolsOfPart(const Symbols& outer, std::string_view part) {
  return outer.dynamicDims == 0 ? Symbols() : Symbols{outer.name + "." + std::string(part), kEveryDim};
}

bool haveSameParts(const FakeTensor& a, const FakeTensor& b) {
  auto isSame = [](const FakeTensor::Inner& x, const FakeTensor::Inner& y) {
    return x.name == y.name && x.tensor == y.tensor;
  };
  return a.viewOf == b.viewOf && std::ranges::equal(a.inner, b.inner, isSame);
}

/// Whether the tensor's storage belongs in the table of identities.
bool hasStorageIdentity(const RealTensor& real) {
  return hasStorage(real) && real.storage.identity && !real.storage.address;
}

}  // namespace

class MetaConverter::State {
public:
  State(std::optional<ShapeEnv> env, Hook hook)
      : isSymbolic_(env.has_value()), env_(env ? *std::move(env) : ShapeEnv()), hook_(std::move(hook)) {}

  std::shared_ptr<FakeTensor> convert(const RealTensor& real, const ConvertOptions& options) {
    checkConvertible(real, options);
    if (!isSymbolic_) return convert(real, Symbols());
    const bool isNamed = !options.name.empty();
    const Symbols symbols{isNamed ? std::string(options.name) : "tensor" + std::to_string(nextNumber_),
                          dynamicDimsOf(options, std::ssize(real.sizes))};
    const size_t declared = env_.symbols().size();
    std::shared_ptr<FakeTensor> fake = convert(real, symbols);
    if (!isNamed && env_.symbols().size() != declared) ++nextNumber_;
    return fake;
  }

  Tally tally;
  WeakTable<FakeTensor, OnKeyDeath::Drop> tensors;
  /// Entries outlive their real storages, for the sake of descriptions that were stored.
  WeakTable<Storage, OnKeyDeath::Keep> storages;
  OverlapTable overlaps;

private:
  std::shared_ptr<FakeTensor> convert(const RealTensor& real, const Symbols& symbols) {
    FakeTensor draft;
    if (real.base) draft.viewOf = convert(*real.base, symbolsOfPart(symbols, "_base"));
    for (const RealTensor::Inner& inner : real.inner)
      draft.inner.push_back({inner.name, convert(*inner.tensor, symbolsOfPart(symbols, inner.name))});

    Geometry geometry(env_, real, symbols);
    std::shared_ptr<FakeTensor> fake = tensors.find(real.identity);
    if (fake && haveSameParts(*fake, draft) && isOnStorageOf(*fake, real) && !compareOwnFields(real, *fake)) {
      if (hasStorageIdentity(real)) followSize(*fake->storage(), real, fake->meta(), geometry);
    } else {
      fake = build(std::move(draft), real, geometry);
      tensors.set(real.identity, fake);
    }
    fake->context = real.context;
    fake->grad = real.grad ? convert(*real.grad, Symbols{symbols.name + ".grad", symbols.dynamicDims}) : nullptr;
    return fake;
  }

  bool isOnStorageOf(const FakeTensor& fake, const RealTensor& real) const {
    if (OverlapTable::covers(real)) return OverlapTable::isAt(fake, real);
    return !fake.claim && (!hasStorageIdentity(real) || storages.find(real.storage.identity) == fake.storage());
  }

  /// A real storage can be freed or resized in place.
  void followSize(Storage& storage, const RealTensor& real, const TensorMeta& meta, Geometry& geometry) {
    if (env_.example(storage.nbytes()) != real.storage.nbytes) resize(storage, geometry.storageBytes(meta));
  }

  std::shared_ptr<FakeTensor> build(FakeTensor&& draft, const RealTensor& real, Geometry& geometry) {
    draft.traits = real.traits;
    if (draft.traits.layout == Layout::Mkldnn) draft.traits.layout = Layout::Strided;
    draft.context = real.context;
    draft.isSharingInferred = hasStorage(real) && real.storage.address;

    TensorMeta meta = geometry.meta();
    if (OverlapTable::covers(real)) {
      overlaps.place(draft, std::move(meta), real, geometry, env_);
    } else {
      MetaTensor base = draft.viewOf ? MetaTensor(*draft.viewOf) : MetaTensor();
      std::shared_ptr<Storage> storage = storageOf(real, meta, base, geometry);
      static_cast<MetaTensor&>(draft) = {std::move(meta), std::move(storage), std::move(base)};
    }
    std::shared_ptr<FakeTensor> fake = hook_ ? wrap(std::move(draft)) : std::make_shared<FakeTensor>(std::move(draft));
    if (fake->claim) OverlapTable::enlist(fake);
    return fake;
  }

  std::shared_ptr<Storage> storageOf(const RealTensor& real, const TensorMeta& meta, const MetaTensor& base,
                                     Geometry& geometry) {
    auto newStorage = [&](SymInt nbytes) { return std::make_shared<Storage>(env_, real.device, nbytes); };
    if (isSparse(real.traits.layout)) return newStorage(0);
    if (!hasStorage(real)) return newStorage(extentInBytes(meta));
    if (!hasStorageIdentity(real)) return base ? base.storage() : newStorage(geometry.storageBytes(meta));

    std::shared_ptr<Storage> storage = storages.find(real.storage.identity);
    if (storage && storage->device() == real.device) {
      followSize(*storage, real, meta, geometry);
    } else {
      storage = newStorage(geometry.storageBytes(meta));
      storages.set(real.storage.identity, storage);
    }
    return storage;
  }

  std::shared_ptr<FakeTensor> wrap(FakeTensor&& draft) {
    FakeTensor leaf = draft;
    leaf.traits.isLeaf = true;
    std::shared_ptr<FakeTensor> fake = hook_(std::move(leaf));
    if (!fake || !fake->isSameAs(draft)) throw InputError("the hook must return the fake that it is given");
    if (!fake->traits.isLeaf) throw InputError("the hook must return a leaf");
    *fake = std::move(draft);
    return fake;
  }

  bool isSymbolic_;
  ShapeEnv env_;
  Hook hook_;
  int64_t nextNumber_ = 0;
};

MetaConverter::MetaConverter(std::optional<ShapeEnv> env, Hook hook)
    : state_(std::make_unique<State>(std::move(env), std::move(hook))) {}
MetaConverter::MetaConverter(MetaConverter&&) noexcept = default;
MetaConverter& MetaConverter::operator=(MetaConverter&&) noexcept = default;
MetaConverter::~MetaConverter() = default;

Conversion MetaConverter::operator()(const RealTensor& real, const ConvertOptions& options) {
  try {
    Conversion conversion{state_->convert(real, options)};
    ++state_->tally.hits;
    return conversion;
  } catch (const Unsupported& refusal) {
    ++state_->tally.misses;
    return {.refusal = refusal.what()};
  }
}

const Tally& MetaConverter::tally() const { return state_->tally; }

MetaConverter::Entries MetaConverter::entries() const {
  return {state_->tensors.size(), state_->storages.size() + state_->overlaps.size()};
}

void MetaConverter::sweep() {
  state_->tensors.sweep();
  state_->storages.sweep();
  state_->overlaps.sweep();
}

}  // namespace metatrace
