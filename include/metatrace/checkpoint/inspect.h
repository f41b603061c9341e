#pragma once

// Questions about checkpoints. The results point into the checkpoints' metadata.

#include "metatrace/checkpoint/reader.h"
#include "metatrace/tensor/saved_weight.h"

namespace metatrace::checkpoint {

/// Is told the bytes of tensor data that are done, and the total. It may throw to stop the work.
using Progress = std::function<void(int64_t done, int64_t total)>;

struct ListedItem {
  const Entry* entry;
  /// Equal for tensors that share a storage, and counted from 0.
  int64_t storage = -1;
  /// In hexadecimal. Empty unless it was asked for and the tensor has data.
  std::string sha256 = {};
  /// A bytes item as Python would print it, cut short; or why a tensor's data cannot be read.
  std::string note = {};
};

struct Listing {
  Format format;
  size_t files = 0;
  std::vector<ListedItem> items = {};
  /// Missing files and the like, which do not stop a listing without digests.
  std::vector<std::string> warnings = {};
};

struct ListOptions {
  /// Digests each whole tensor as contiguous little-endian bytes. Without this, no tensor data is read.
  bool digests = false;
  bool showsValues = false;
};

Listing list(const Checkpoint& checkpoint, const ListOptions& options = {}, const Progress& progress = nullptr);

/// Every item, for `checkWeights`. No tensor data is read.
std::vector<SavedWeight> savedWeights(const Checkpoint& checkpoint);

struct KeyDifference {
  std::string key;
  /// `kind`, `dtype`, `sizes`, `data`, `value`, or `nesting` for a container or the type of a key.
  std::string field;
  /// What each side has. For `data`, that is its first element that differs.
  std::string first;
  std::string second;
  /// For `data`: how many elements differ in any bit, of how many, and the largest gap between two numbers.
  int64_t elements = 0;
  int64_t of = 0;
  std::optional<double> largestGap = std::nullopt;
};

struct Diff {
  std::vector<std::string> onlyInFirst = {};
  std::vector<std::string> onlyInSecond = {};
  std::vector<KeyDifference> differences = {};
  /// Tensors whose elements cannot be read, and that are not stored alike, so that they may or may not be equal.
  std::vector<std::string> notCompared = {};
  size_t same = 0;
  bool comparedData = false;

  bool isEmpty() const { return onlyInFirst.empty() && onlyInSecond.empty() && differences.empty(); }
};

/// Formats, sharding and strides make no difference. Containers and the types of keys do, as far as both record them.
Diff diff(const Checkpoint& first, const Checkpoint& second, bool comparesData = true,
          const Progress& progress = nullptr);

struct Verification {
  /// A sentence each.
  std::vector<std::string> problems = {};
  size_t items = 0;
  size_t files = 0;
  /// Tensor data that has a CRC, and that has none, so that a changed bit would go unnoticed.
  int64_t bytesWithCrc = 0;
  int64_t bytesWithoutCrc = 0;
  std::vector<std::string> warnings = {};
  /// Why the files cannot show that every rank is there, or may be from two saves, even with no problems.
  std::string whyUnknown = {};
  /// Ranks wrote their files on their own, and these do not say which save they are from.
  bool isSaveUnrecorded = false;

  /// Nothing is damaged, and no rank can be missing.
  bool isComplete() const { return problems.empty() && whyUnknown.empty(); }
  bool isWhole() const { return isComplete() && !isSaveUnrecorded; }
};

/// Looks for missing and short files, chunks that overlap or leave gaps, ranks that disagree, and CRCs that fail.
/// Throws InputError only if there is no checkpoint at all.
Verification verify(const std::string& path, const Progress& progress = nullptr, const OpenOptions& options = {});

struct RankReads {
  /// What it needs, and the size of the chunks that hold that, which are read whole where CRCs are checked.
  int64_t neededBytes = 0;
  int64_t chunkBytes = 0;
  int64_t items = 0;
  int64_t files = 0;
};

/// What each rank would read, to load every tensor onto the mesh and every other value onto each rank.
std::vector<RankReads> planReads(const Checkpoint& checkpoint, const Mesh& mesh);

}  // namespace metatrace::checkpoint
