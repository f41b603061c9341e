#pragma once

// A DTensor as `torch.save` pickles it: one rank's local tensor, a device mesh, and a placement for each of its axes.

#include "metatrace/checkpoint/state.h"
#include "metatrace/formats/torch_save.h"

namespace metatrace::checkpoint {

bool isDTensor(pickle::Value value);

struct MeshMembership {
  /// The rank that saved. Empty if the mesh does not say, as older releases do not for a rank outside it.
  std::optional<int64_t> rank;
  /// One more than the highest rank that the mesh names, or the mesh that it was sliced from.
  int64_t ranks = 0;
  /// How many ranks that mesh has. 0 if it is on a process group other than the job's.
  int64_t spanned = 0;
};

pickle::Value meshOf(pickle::Value dtensor);
MeshMembership membershipOf(pickle::Value mesh);
/// Whether it is or holds a DTensor of a mesh with several ranks.
bool holdsPartOfDTensor(pickle::Value value);

struct LocalPieces {
  /// Each part of the whole that this rank holds, and its elements. A strided placement gives several.
  std::vector<std::pair<Box, StoredTensor>> pieces = {};
  /// Why the local tensor is no part of the whole, if it is not.
  std::string_view whyNoData = {};
};

/// `sizes` are those of the whole. Throws InputError if the local tensor does not have the sizes that its placements
/// give.
LocalPieces piecesOf(const TorchArchive& archive, pickle::Value dtensor, const Ints& sizes);

}  // namespace metatrace::checkpoint
