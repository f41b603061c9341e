#include "read/dtensor.h"

#include "metatrace/tensor/format.h"
#include "plan/boxes.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <numeric>

namespace metatrace::checkpoint {
namespace {

using pickle::Kind;
using pickle::Value;

constexpr int64_t kMostPieces = 1 << 16;

/// An object's state is its `__dict__`, or a pair of that and its slots.
Value attribute(Value state, std::string_view name) {
  if (!state.is(Kind::Tuple)) return state.field(name);
  return state[0].field(name).is(Kind::None) ? state[1].field(name) : state[0].field(name);
}

Value member(Value object, std::string_view name) { return attribute(object.state(), name); }

/// The call of `_rebuild_from_type_v2`, which a parameter's call may wrap.
Value typedCall(Value value) {
  return value.callee()[1].text().starts_with("_rebuild_parameter") ? value.arguments()[0] : value;
}

Value partOf(Value dtensor, std::string_view name) { return attribute(typedCall(dtensor).arguments()[3], name); }

/// The product of a number, or of tuples of them.
int64_t productOf(Value shape) {
  int64_t product = shape.integer().value_or(1);
  forEachCompound(shape, [&](Value tuple) {
    for (const Value size : tuple.items())
      if (llvm::MulOverflow(product, size.integer().value_or(1), product)) throw InputError("its mesh is too large");
  });
  return product;
}

/// PyTorch 2.6 keeps the ranks in a tensor, 2.10 has a layout with a shape, and 2.16 a layout with axes.
Ints axesOf(Value mesh) {
  Ints axes;
  const Value layout = member(mesh, "_layout");
  for (const Value axis : member(layout, "axes").items()) axes.push_back(productOf(member(axis, "shape")));
  const Value shape = member(layout, "shape");
  for (const Value axis : shape.items()) axes.push_back(productOf(axis));
  if (shape.is(Kind::Int)) axes.push_back(productOf(shape));
  for (const char* name : {"mesh", "_mesh"})
    if (const Value ranks = member(mesh, name); axes.empty() && ranks.isObject())
      axes = pickledInts(ranks.arguments()[2]);
  return axes;
}

/// Empty for a rank outside the mesh.
std::optional<Ints> coordinateIn(Value mesh) {
  const Value pickled = member(mesh, "_coordinate_on_dim");
  if (pickled.is(Kind::None)) return std::nullopt;
  const Ints coordinate = pickledInts(pickled);
  const Ints axes = axesOf(mesh);
  if (!liesIn({coordinate, Ints(coordinate.size(), 1)}, axes))
    throw InputError(fmt::format("its rank is at {} in a mesh of the sizes {}", coordinate, axes));
  return coordinate;
}

/// A mesh of one axis over the whole job has the default process group, whose name is "0".
bool isOnSubgroup(Value mesh) {
  const Value names = member(mesh, "_dim_group_names");
  const Value group = names.is(Kind::None) ? member(mesh, "_dim_group_infos")[0][2] : names[0];
  return axesOf(mesh).size() == 1 && group.is(Kind::String) && group.text() != "0";
}

/// A rank's local tensor holds its runs of the whole one after another.
int64_t lengthOf(const std::vector<Run>& runs) {
  return std::accumulate(runs.begin(), runs.end(), int64_t{0}, [](int64_t sum, Run run) { return sum + run.length; });
}

/// What is left of `runs` when they are cut into `groups`, and the rank takes its piece of each.
std::vector<Run> sharded(const std::vector<Run>& runs, int64_t groups, int64_t ranks, int64_t rank) {
  if (groups < 1 || groups > kMostPieces / std::max<int64_t>(std::ssize(runs), 1))
    throw InputError("a strided placement cuts it into too many pieces, or none");
  std::vector<Run> kept;
  for (int64_t group = 0; group < groups; ++group) {
    const Run local = chunkOf(chunkOf({0, lengthOf(runs)}, groups, group), ranks, rank);
    int64_t position = 0;
    for (const Run run : runs) {
      const int64_t first = std::max(local.start, position);
      const int64_t end = std::min(local.start + local.length, position + run.length);
      if (first < end) kept.push_back({run.start + (first - position), end - first});
      position += run.length;
    }
  }
  return kept;
}

/// Axes that split one dimension do so from the first to the last, unless `shard_order` lists them otherwise.
std::vector<size_t> splittingOrder(Value spec, std::span<const Value> placements) {
  std::vector<size_t> order(placements.size());
  std::iota(order.begin(), order.end(), 0);
  if (llvm::any_of(placements, [](Value placement) { return placement.callee()[1].text() == "_StridedShard"; }))
    return order;
  for (const Value entry : member(spec, "shard_order").items())
    for (const int64_t axis : pickledInts(entry.arguments()[1]))
      if (std::erase(order, static_cast<size_t>(axis)) > 0) order.push_back(axis);
  return order;
}

/// Cuts each piece along `dim` into the runs.
void cutAlong(size_t dim, const std::vector<Run>& runs, std::vector<std::pair<Box, StoredTensor>>& pieces) {
  if (pieces.size() * runs.size() > kMostPieces) throw InputError("a strided placement cuts it into too many pieces");
  std::vector<std::pair<Box, StoredTensor>> finer;
  for (auto [box, stored] : pieces)
    for (const Run& run : runs) {
      if (&run != runs.data()) stored.offset += stored.sizes[dim] * stored.strides[dim];
      box.offsets[dim] = run.start;
      box.sizes[dim] = stored.sizes[dim] = run.length;
      finer.emplace_back(box, stored);
    }
  pieces = std::move(finer);
}

}  // namespace

bool isDTensor(Value value) {
  const Value type = typedCall(value).arguments()[1];
  return type[1].text() == "DTensor" && type[0].text().starts_with("torch.distributed.") &&
         TorchArchive::isTensor(value);
}

Value meshOf(Value dtensor) { return member(partOf(dtensor, "_spec"), "mesh"); }

MeshMembership membershipOf(Value mesh) {
  if (const Value root = member(mesh, "_root_mesh"); root.isObject()) mesh = root;
  const Value ranks = member(mesh, member(mesh, "_layout").isObject() ? "_flatten_rank_map" : "_flatten_mesh_list");
  MeshMembership found{member(mesh, "_rank").integer()};
  for (const Value rank : ranks.items())
    found.ranks = std::max(found.ranks, std::min<int64_t>(rank.integer().value_or(0), INT32_MAX) + 1);
  found.spanned = isOnSubgroup(mesh) ? 0 : std::ssize(ranks.items());
  if (const std::optional<Ints> coordinate = coordinateIn(mesh); coordinate && !found.rank) {
    const Ints axes = axesOf(mesh);
    uint64_t position = 0;
    for (size_t axis = 0; axis < axes.size(); ++axis) position = position * axes[axis] + (*coordinate)[axis];
    found.rank = ranks[position].integer();
  }
  return found;
}

bool holdsPartOfDTensor(Value value) {
  bool isFound = false;
  forEachCompound(value,
                  [&](Value part) { isFound = isFound || (isDTensor(part) && membershipOf(meshOf(part)).ranks > 1); });
  return isFound;
}

LocalPieces piecesOf(const TorchArchive& archive, Value dtensor, const Ints& sizes) {
  const Value spec = partOf(dtensor, "_spec");
  const std::optional<SavedTensor> local = archive.tensor(partOf(dtensor, "_local_tensor"));
  if (!local) throw InputError("it is a DTensor without a local tensor");
  if (!local->stored.storage) return {{}, local->whyNoData};
  const std::optional<Ints> coordinate = coordinateIn(meshOf(dtensor));
  if (!coordinate) return {};
  const Ints axes = axesOf(meshOf(dtensor));
  const std::span<const Value> placements = member(spec, "placements").items();
  if (placements.size() != axes.size()) throw InputError("it does not have a placement for each axis of its mesh");

  std::vector<std::vector<Run>> runs;
  for (const int64_t size : sizes) runs.push_back({{0, size}});
  for (const size_t axis : splittingOrder(spec, placements)) {
    const Value placement = placements[axis];
    const std::string_view kind = placement.callee()[1].text();
    if (kind == "Replicate") continue;
    if (kind != "Shard" && kind != "_StridedShard")
      return {{},
              kind.ends_with("Partial") ? "its ranks hold partial values, which were not reduced"
                                        : "its placement is not known"};
    int64_t dim = member(placement, "dim").integer().value_or(kHighestRank);
    if (dim < 0) dim += std::ssize(sizes);
    if (dim < 0 || dim >= std::ssize(sizes)) throw InputError("it is sharded along a dimension that it lacks");
    const int64_t groups = kind == "Shard" ? 1 : member(placement, "split_factor").integer().value_or(0);
    runs[dim] = sharded(runs[dim], groups, axes[axis], (*coordinate)[axis]);
  }

  Ints expected;
  for (const std::vector<Run>& along : runs) expected.push_back(lengthOf(along));
  const StoredTensor& stored = local->stored;
  // An empty shard need not keep its dimensions.
  if (Box::whole(expected).volume() == 0 && Box::whole(stored.sizes).volume() == 0) return {};
  if (!isSame(expected, stored.sizes))
    throw InputError(fmt::format("its local tensor has the sizes {}, but its placements give this rank {} of {}",
                                 stored.sizes, expected, sizes));
  LocalPieces found{{{Box::whole(expected), stored}}};
  for (size_t dim = 0; dim < runs.size(); ++dim) cutAlong(dim, runs[dim], found.pieces);
  return found;
}

}  // namespace metatrace::checkpoint
