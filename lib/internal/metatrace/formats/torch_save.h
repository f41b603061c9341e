#pragma once

// The files of `torch.save`. Every function throws InputError on what is malformed.

#include "metatrace/formats/pickle.h"
#include "metatrace/formats/stored_tensor.h"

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
  /// The call that makes it, inside the one that makes it a parameter.
  pickle::Value core = {};
};

/// A call that makes a tensor on a storage. It may stand anywhere, such as in an object or a sparse tensor.
struct SavedView {
  pickle::Value call;
  StoredTensor stored;
  std::string_view device;
  /// Something other than a view refers to its storage too, and so holds all of that.
  bool isStorageHeld = false;
};

/// A zip, or the legacy format of PyTorch before 1.6. Opening it reads no storage. Use it from one thread at a time.
class TorchArchive {
public:
  struct Storage {
    std::shared_ptr<CheckedBytes> bytes;
    /// Absent for an untyped storage, and for one of an unknown class.
    std::optional<DType> dtype;
    std::string_view device;
    std::string_view unknownClass = {};
  };

  /// Whether a file that starts so is in the legacy format. 32 bytes are enough.
  static bool isLegacy(std::string_view start);

  explicit TorchArchive(const Source& source);

  pickle::Value root() const { return root_; }
  /// Those that a TorchWriter added.
  const Notes& notes() const { return notes_; }
  bool isBigEndian() const { return isBigEndian_; }
  /// Empty if the value is no tensor, or a nested one, which has no sizes.
  std::optional<SavedTensor> tensor(pickle::Value value) const;
  static bool isTensor(pickle::Value value);
  /// Empty unless the value is such a call, and its elements take whole bytes of a known number.
  std::optional<SavedView> view(pickle::Value value) const;
  /// That of a value of kind Persistent.
  Storage storage(pickle::Value reference) const;
  const std::vector<pickle::Value>& storageIds() const { return storageIds_; }
  /// Reads every storage that has a CRC.
  void checkStorages() const;

private:
  void readZip(const Source& source);
  void readLegacy(const Source& source);
  /// Declares the storage, with no bytes yet, and returns their number if its class is known.
  std::optional<uint64_t> declare(pickle::Value id);
  void readStrided(pickle::Value arguments, SavedTensor& tensor) const;

  pickle::Arena arena_;
  pickle::Value root_;
  Notes notes_;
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
  /// Writes the view on another storage, with the dtype and offset of `layout`. It keeps its class and attributes.
  void move(const SavedView& view, pickle::Value storage, const StoredTensor& layout);

  /// Lets the values of that archive be written, with copies of their storages. It must outlive the call to `write`.
  void adopt(const TorchArchive& origin);
  /// The views of adopted storages that `root` holds.
  std::vector<SavedView> viewsIn(pickle::Value root) const;

  /// The notes get a record of their own, which PyTorch ignores.
  void write(pickle::Value root, const Sink& sink, const Notes& notes = {});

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

/// The call `plain`, which makes a tensor, inside the calls that give `original` its class and attributes.
pickle::Value withWrappersOf(pickle::Value original, pickle::Value plain, pickle::Arena& arena);
/// Whether the call inside those makes a tensor that requires grad.
bool requiresGradInside(pickle::Value tensor);
/// Whether a storage can be reached from the value.
bool holdsStorage(pickle::Value value);

pickle::Value pickledNotes(const Notes& notes, pickle::Arena& arena);
Notes unpickledNotes(pickle::Value dict);

/// A tensor without a storage, whose dtype a global such as `torch.float32` names.
StoredTensor pickledKind(pickle::Value dtype, pickle::Value sizes);
/// The layout that a call of `_get_layout` names, and the numbers of a `torch.Size`, a tuple or a list.
Layout pickledLayout(pickle::Value value);
Ints pickledInts(pickle::Value value);

}  // namespace metatrace
