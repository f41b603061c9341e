#pragma once

// The files of `torch.save`. Every function throws InputError on what is malformed.

#include "metatrace/formats/pickle.h"
#include "metatrace/formats/stored_tensor.h"

#include <map>

namespace metatrace {

struct SavedTensor {
  /// Without a storage, only its dtype and sizes count.
  StoredTensor stored;
  Layout layout = Layout::Strided;
  /// Where it was when it was saved.
  Device device = {};
  bool requiresGrad = false;
  bool isParameter = false;
  /// Why it has no storage: "it is sparse".
  std::string_view whyNoData = {};
  /// The call that makes it, inside those that make it a parameter or a subclass.
  pickle::Value core = {};
};

/// A zip, or the legacy format of PyTorch before 1.6. Opening it reads no storage. Use it from one thread at a time.
class TorchArchive {
public:
  struct Storage {
    std::shared_ptr<CheckedBytes> bytes;
    /// Absent for an untyped storage.
    std::optional<DType> dtype;
    std::string_view device;
  };

  /// Whether a file that starts so is in the legacy format. 32 bytes are enough.
  static bool isLegacy(std::string_view start);

  explicit TorchArchive(const Source& source);

  pickle::Value root() const { return root_; }
  bool isBigEndian() const { return isBigEndian_; }
  /// Empty if the value is no tensor, or a nested one, which has no sizes.
  std::optional<SavedTensor> tensor(pickle::Value value) const;
  static bool isTensor(pickle::Value value);
  /// That of a value of kind Persistent.
  Storage storage(pickle::Value reference) const;
  const std::vector<pickle::Value>& storageIds() const { return storageIds_; }
  /// Reads every storage that has a CRC.
  void checkStorages() const;

private:
  void readZip(const Source& source);
  void readLegacy(const Source& source);
  /// Declares the storage, with no bytes yet, and returns their number.
  uint64_t declare(pickle::Value id);
  void readStrided(pickle::Value arguments, SavedTensor& tensor) const;

  pickle::Arena arena_;
  pickle::Value root_;
  bool isBigEndian_ = false;
  std::vector<pickle::Value> storageIds_;
  std::map<std::string_view, Storage> storages_;
};

/// Collects the values of one archive, and then writes it from start to end.
class TorchWriter {
public:
  pickle::Arena& arena() { return arena_; }

  /// `produce` is called by `write`, and gives exactly `bytes` of little-endian elements.
  pickle::Value storage(DType dtype, int64_t bytes, ByteProducer produce, std::string_view device = "cpu");
  /// The storage of `layout` is ignored.
  pickle::Value tensor(pickle::Value storage, const StoredTensor& layout, bool requiresGrad = false);
  pickle::Value contiguousTensor(DType dtype, const Ints& sizes, ByteProducer produce, bool requiresGrad = false);
  /// Writes `replacement` wherever the object `original` stands.
  void replace(pickle::Value original, pickle::Value replacement);

  /// Lets the values of that archive be written, with copies of their storages. It must outlive the call to `write`.
  void adopt(const TorchArchive& origin);

  void write(pickle::Value root, const Sink& sink);

private:
  struct Pending {
    int64_t bytes;
    ByteProducer produce;
  };

  pickle::Value addStorage(pickle::Value type, int64_t count, std::string_view device, Pending pending);

  pickle::Arena arena_;
  std::vector<Pending> storages_;
  std::map<uintptr_t, pickle::Value> replacements_;
  /// By the identity of a persistent id.
  std::map<uintptr_t, const TorchArchive*> origins_;
};

/// The dtype that a global such as `torch.float32` names, and the same for a layout and for a `torch.Size` or a tuple.
DType pickledDType(pickle::Value value);
Layout pickledLayout(pickle::Value value);
Ints pickledInts(pickle::Value value);

}  // namespace metatrace
