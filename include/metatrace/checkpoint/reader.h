#pragma once

#include "metatrace/checkpoint/planner.h"
#include "metatrace/convert/meta_converter.h"
#include "metatrace/formats/sink.h"

namespace metatrace::checkpoint {

enum class Format : uint8_t { Dcp, Torch, Safetensors };

/// `dcp`, `torch` or `safetensors`.
std::string_view name(Format format);
std::optional<Format> parseFormat(std::string_view name);

struct OpenOptions {
  /// Where each rank saved on its own, takes only what this one saved.
  std::optional<int64_t> rank = std::nullopt;
  /// A read of part of a chunk then reads all of it.
  bool checksCrc = true;
  /// How many ranks saved, where each wrote files of its own that do not say.
  std::optional<int64_t> sourceRanks = std::nullopt;
  /// An item that several such ranks saved with different contents cannot be read, unless its key matches one of these
  /// patterns. The lowest rank's is then taken.
  std::vector<std::string> fromLowestRank = {};
  /// With `rank`: whether other ranks' files in the folder must be from the same save. Ranks that compare their
  /// `Metadata::stamp` among themselves need not look.
  bool checksPeers = true;
  /// The caller knows that the files are from one save, although their times or a later, unfinished save put it in
  /// doubt.
  bool isOneSave = false;
};

struct ReadOptions {
  /// 0 is one for each core, up to 8. The caller is one of them.
  int threads = 0;
  /// For `load`: skips keys that were not saved.
  bool isPartial = false;
};

struct Contents;

/// A distributed checkpoint, or a `torch.save` or safetensors file, single or sharded. Nothing in it is ever run.
/// Copies share one open checkpoint, and any thread may use it. What is damaged throws InputError, which names the file
/// and the key.
class Checkpoint {
public:
  /// `path` is a file, a folder, its `.metadata` or its index, or a pattern such as `optim_rank_*.pt` for one file from
  /// each rank. No tensor data is read.
  explicit Checkpoint(const std::string& path, const OpenOptions& options = {});

  Format format() const;
  const Metadata& metadata() const;
  const LoadPlanner& planner() const;
  /// What limits the answers, a sentence each.
  const std::vector<std::string>& warnings() const;
  /// Digests of the saves that a run which counts them has begun in the folder since this one. Ranks whose folders
  /// differ in these may be out of step.
  const std::vector<std::string>& laterSaves() const;

  /// The tensor's twin. Twins share a storage exactly where the saved tensors do. `entry` is one of its tensors.
  Conversion metaTensor(const Entry& entry, MetaConverter& converter) const;
  /// Why a tensor's elements cannot be read, such as "it is sparse". Empty if they can.
  std::string whyNoData(const Entry& entry) const;

  /// A bytes item, or the archive of one chunk of a distributed checkpoint's tensor.
  Bytes readBytes(const Entry& entry, size_t chunk = 0) const;
  /// Hands over a part of a tensor in row-major order and in the given dtype, a few megabytes at a time. A CRC may fail
  /// only after the last piece.
  void stream(const Entry& entry, const Box& box, DType dtype, const Sink& sink) const;

  /// Fills each target with its tensor item, converting the dtype, which must hold every value. Where the targets of
  /// two keys share memory, the later item's stays. Throws ShapeError if a target's sizes are not the item's lengths.
  void read(std::span<const ReadItem> items, std::span<const TensorData> targets,
            const ReadOptions& options = {}) const;
  /// The same on this thread, file by file: it asks for `target(i)`, fills that if there is one, and calls `done(i)`.
  void readInTurn(std::span<const ReadItem> items, const std::function<std::optional<TensorData>(size_t)>& target,
                  const std::function<void(size_t)>& done) const;
  /// Plans and reads. A shard without memory is given some on the host, and a saved bytes item replaces what stands in
  /// its place. If planning throws, the state is as it was.
  void load(State& state, const ReadOptions& options = {}) const;

  /// For this room's own use.
  const Contents& contents() const { return *contents_; }

private:
  std::shared_ptr<const Contents> contents_;
};

}  // namespace metatrace::checkpoint
