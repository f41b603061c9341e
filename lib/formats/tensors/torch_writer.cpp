#include "metatrace/formats/torch_save.h"
#include "tensors/torch_names.h"
#include "zip_writer.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

using pickle::Kind;
using pickle::Value;

/// Empty if the dtype has none.
static std::string_view storageClassOf(DType dtype) {
  const auto* found = llvm::find_if(kStorageClasses, [&](const auto& entry) { return entry.second == dtype; });
  return found == std::end(kStorageClasses) ? "" : found->first;
}

Value TorchWriter::addStorage(Value type, int64_t count, std::string_view device, Pending pending) {
  const Value id = arena_.tuple({arena_.string("storage"), type, arena_.string(std::to_string(storages_.size())),
                                 arena_.string(device), arena_.integer(count)});
  storages_.push_back(std::move(pending));
  return arena_.container(Kind::Persistent, {id});
}

Value TorchWriter::storage(DType dtype, int64_t bytes, ByteProducer produce, std::string_view device) {
  const std::string_view type = storageClassOf(dtype);
  return addStorage(type.empty() ? arena_.global("torch.storage", "UntypedStorage") : arena_.global("torch", type),
                    type.empty() ? bytes : bytes / itemSize(dtype), device, {bytes, std::move(produce)});
}

Value TorchWriter::tensor(Value storage, const StoredTensor& layout, bool requiresGrad) {
  const bool isTyped = !storageClassOf(layout.dtype).empty();
  std::vector<Value> arguments = {storage,
                                  arena_.integer(layout.offset),
                                  arena_.integers(layout.sizes),
                                  arena_.integers(layout.strides),
                                  Value::ofBool(requiresGrad),
                                  arena_.call("collections", "OrderedDict", {})};
  if (!isTyped) arguments.push_back(arena_.global("torch", name(layout.dtype)));
  std::vector<Value> flags;
  if (layout.isConj) flags.insert(flags.end(), {arena_.string("conj"), Value::ofBool(true)});
  if (layout.isNeg) flags.insert(flags.end(), {arena_.string("neg"), Value::ofBool(true)});
  if (!flags.empty()) arguments.push_back(arena_.container(Kind::Dict, flags));
  return arena_.object(Kind::Call, arena_.global("torch._utils", isTyped ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3"),
                       arena_.container(Kind::Tuple, arguments));
}

Value TorchWriter::contiguousTensor(DType dtype, const Ints& sizes, ByteProducer produce, bool requiresGrad) {
  const Value data = storage(dtype, contiguousBytes(sizes, dtype), std::move(produce));
  return tensor(data, {.dtype = dtype, .sizes = sizes, .strides = rowMajorStrides(sizes)}, requiresGrad);
}

void TorchWriter::adopt(const TorchArchive& origin) {
  for (const Value id : origin.storageIds()) origins_[id.identity()] = &origin;
}

void TorchWriter::write(Value root, const Sink& sink, const Notes& notes) {
  size_t bigEndian = 0;
  std::map<const CheckedBytes*, Value> copies;
  const std::string pickled = pickle::write(root, [&](Value value) {
    if (const auto found = replacements_.find(value.identity()); found != replacements_.end()) return found->second;
    const auto origin = value.is(Kind::Persistent) ? origins_.find(value[0].identity()) : origins_.end();
    if (origin == origins_.end()) return value;
    if (value[0][0].text() == "module") return value[0][1];  // The legacy format's way to name a class.
    const TorchArchive::Storage held = origin->second->storage(value);
    Value& copy = copies[held.bytes.get()];
    if (copy.is(Kind::Persistent) && held.bytes->size() > 0) return copy;
    bigEndian += origin->second->isBigEndian() ? 1 : 0;
    return copy = addStorage(value[0][1], value[0][4].integer().value_or(0), held.device,
                             {static_cast<int64_t>(held.bytes->size()),
                              [bytes = held.bytes](const Sink& out) { bytes->stream(out); }});
  });
  const bool isBigEndian = bigEndian > 0;
  if (isBigEndian && bigEndian < storages_.size())
    throw InputError("big-endian storages that are copied as they are cannot stand beside converted ones");

  // There is no `.format_version`, since PyTorch would then compute offsets for a layout exactly like its own.
  ZipWriter zip(sink);
  zip.add("archive/data.pkl", pickled);
  zip.add("archive/byteorder", isBigEndian ? "big" : "little");
  for (size_t key = 0; key < storages_.size(); ++key)
    zip.add("archive/data/" + std::to_string(key), storages_[key].bytes, storages_[key].produce);
  if (!notes.empty()) zip.add(std::string("archive/") + kNotesRecord, pickle::write(pickledNotes(notes, arena_)));
  zip.add("archive/version", "3\n");
  zip.finish();
}

bool holdsStorage(Value value) {
  bool isFound = false;
  forEachCompound(value,
                  [&](Value inner) { isFound |= inner.is(Kind::Persistent) && inner[0][0].text() == "storage"; });
  return isFound;
}

Value pickledNotes(const Notes& notes, pickle::Arena& arena) {
  std::vector<Value> items;
  for (const auto& [name, text] : notes) items.insert(items.end(), {arena.string(name), arena.string(text)});
  return arena.container(Kind::Dict, items);
}

Notes unpickledNotes(Value dict) {
  Notes notes;
  const std::vector<Value> items = dictionaryItems(dict);
  for (size_t i = 0; i < items.size(); i += 2) notes.emplace(items[i].text(), items[i + 1].text());
  return notes;
}

}  // namespace metatrace
