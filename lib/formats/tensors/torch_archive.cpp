// The container of a torch.save file: its pickle, and where each storage lies.

#include "metatrace/formats/torch_save.h"
#include "metatrace/formats/zip.h"
#include "tensors/torch_names.h"

#include <fmt/core.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/Endian.h>

namespace metatrace {
namespace {

using pickle::Kind;
using pickle::Value;

/// 0x1950a86a20f9469cfc6c, as the opcode LONG1 holds it.
constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// Without its bytes.
TorchArchive::Storage storageNamedBy(Value id) {
  const std::string_view module = id[1][0].text();
  const std::string_view type = id[1][1].text();
  TorchArchive::Storage storage{nullptr, std::nullopt, id[3].text()};
  if (id[1].is(Kind::Global) && type.ends_with("UntypedStorage")) return storage;
  if ((module != "torch" && module != "torch.cuda") || !type.ends_with("Storage"))
    throw InputError(fmt::format("{} is no class of storage", describe(id[1])));
  for (const auto& [name, dtype] : kStorageClasses)
    if (type == name) storage.dtype = dtype;
  if (!storage.dtype) storage.unknownClass = type;
  return storage;
}

void checkZipVersion(llvm::StringRef text) {
  constexpr uint64_t kNewest = 10;  // That which PyTorch 2.16 reads.
  if (uint64_t version = 0; !text.trim().getAsInteger(10, version) && version > kNewest)
    throw Unsupported(fmt::format(
        "the checkpoint has version {} of torch.save's format, and this release reads up to {}", version, kNewest));
}

/// The folder that holds `data.pkl`, with its slash.
std::string folderOfPickle(const ZipArchive& zip) {
  if (const std::string_view program = zip.describeProgram(); !program.empty())
    throw InputError(fmt::format("it is {}, not a checkpoint", program));
  std::vector<std::string> folders;
  for (const ZipArchive::Member& member : zip.members())
    if (const std::string& name = member.name; name == "data.pkl" || name.ends_with("/data.pkl"))
      folders.push_back(name.substr(0, name.rfind('/') + 1));
  if (folders.size() != 1)
    throw InputError(folders.empty() ? "it is a zip, but not from torch.save: it has no data.pkl"
                                     : "the zip holds several files of torch.save, so unpack it");
  return folders.front();
}

/// A pickle does not state its length, so ever more is read until it is whole.
pickle::Loaded readPickleAt(ByteSource& source, uint64_t& offset, pickle::Arena& arena) {
  for (uint64_t length = 4096;; length *= 4) {
    const std::string bytes = source.readUpTo(offset, length);
    try {
      pickle::Arena trial;
      length = pickle::read(bytes, trial).length;
      offset += length;
      return pickle::read(arena.keep(bytes.substr(0, length)), arena);
    } catch (const pickle::CutShort&) {
      if (bytes.size() < length || length > pickle::kLargestPickle / 4) throw;
    }
  }
}

}  // namespace

bool TorchArchive::isLegacy(std::string_view start) {
  return start.starts_with("\x80") && start.substr(0, 32).find(kLegacyMagic) != std::string_view::npos;
}

TorchArchive::TorchArchive(const Source& source) {
  if (isLegacy(source->readUpTo(0, 32)))
    readLegacy(source);
  else
    readZip(source);
}

std::optional<uint64_t> TorchArchive::declare(Value id) {
  const std::optional<int64_t> count = id[4].integer();
  if (id[0].text() != "storage" || !id[2].is(Kind::String) || !count)
    throw InputError(fmt::format("{} names no storage", describe(id)));
  if (!id[5].is(Kind::None)) throw InputError("it has views of storages, which PyTorch dropped in release 0.4");
  const Storage named = storageNamedBy(id);
  const Storage& storage = storages_.try_emplace(id[2].text(), named).first->second;
  if (*count > 0 && storage.dtype != named.dtype)
    throw InputError(fmt::format("the storage {} is given two element types", describe(id[2])));
  if (!named.unknownClass.empty()) return std::nullopt;
  return contiguousBytes({*count}, named.dtype.value_or(DType::UInt8));
}

void TorchArchive::readZip(const Source& source) {
  ZipArchive zip(source);
  llvm::StringMap<const ZipArchive::Member*> members;
  for (const ZipArchive::Member& member : zip.members())
    if (!members.try_emplace(member.name, &member).second && !member.name.ends_with('/'))
      throw InputError(fmt::format("the zip member {} is there twice", member.name));
  const std::string folder = folderOfPickle(zip);

  for (const char* name : {"version", ".data/version"})
    if (const ZipArchive::Member* version = members.lookup(folder + name))
      checkZipVersion(zip.open(*version)->readUpTo(0, 16));
  if (const ZipArchive::Member* order = members.lookup(folder + "byteorder")) {
    const std::string text = zip.open(*order)->readUpTo(0, 16);
    if (text != "little" && text != "big") throw InputError("its byte order is neither little nor big");
    isBigEndian_ = text == "big";
  }
  auto unpickled = [&](const ZipArchive::Member& member) {
    if (member.size > pickle::kLargestPickle) throw InputError("its pickle is larger than 2 GiB");
    return pickle::read(arena_.keep(zip.open(member)->readUpTo(0, member.size)), arena_);
  };
  if (const ZipArchive::Member* notes = members.lookup(folder + kNotesRecord))
    notes_ = unpickledNotes(unpickled(*notes).root);
  const pickle::Loaded loaded = unpickled(*members.lookup(folder + "data.pkl"));
  root_ = loaded.root;
  storageIds_ = loaded.persistentIds;

  for (const Value id : storageIds_) {
    const std::optional<uint64_t> bytes = declare(id);
    const std::string name = fmt::format("{}data/{}", folder, id[2].text());
    const ZipArchive::Member* member = members.lookup(name);
    if (!member) throw InputError(fmt::format("the zip member {} is missing", name));
    if (bytes && member->size != *bytes)
      throw InputError(fmt::format("the zip member {} has {} bytes, but its storage {}", name, member->size, *bytes));
    if (Storage& storage = storages_[id[2].text()]; !storage.bytes) storage.bytes = zip.open(*member);
  }
}

void TorchArchive::readLegacy(const Source& source) {
  uint64_t offset = 0;
  auto next = [&] { return readPickleAt(*source, offset, arena_); };
  next();
  if (const Value version = next().root; version.integer() != 1001)
    throw InputError(fmt::format("its version of the legacy format is {}, and only 1001 is known", describe(version)));
  next();  // The saving machine's byte order does not matter: this format's data is always little-endian.
  const pickle::Loaded loaded = next();
  root_ = loaded.root;
  storageIds_ = loaded.persistentIds;

  std::map<std::string_view, uint64_t> sizes;
  for (const Value id : storageIds_) {
    if (id[0].text() == "module") continue;
    // In this format, nothing else says where the next storage starts.
    const std::optional<uint64_t> bytes = declare(id);
    if (!bytes) throw InputError(fmt::format("{} is no known class of storage", describe(id[1])));
    sizes.try_emplace(id[2].text(), *bytes);
  }
  const Value keys = next().root;
  for (const Value key : keys.items()) {
    const auto size = sizes.find(key.text());
    if (size == sizes.end()) throw InputError(fmt::format("it lists the unknown storage {}", describe(key)));
    Storage& storage = storages_[key.text()];
    char count[sizeof(uint64_t)];
    source->read(offset, count);
    if (llvm::support::endian::read64le(count) != size->second / itemSize(storage.dtype.value_or(DType::UInt8)))
      throw InputError(fmt::format("the storage {} does not have the length that the pickle gives", describe(key)));
    storage.bytes =
        std::make_shared<CheckedBytes>(windowOf(source, offset + sizeof(count), size->second), std::nullopt, "");
    offset += sizeof(count) + size->second;
    sizes.erase(size);
  }
  if (!sizes.empty()) throw InputError(fmt::format("the storage '{}' has no data", sizes.begin()->first));
}

TorchArchive::Storage TorchArchive::storage(Value reference) const {
  const Value id = reference[0];
  if (!reference.is(Kind::Persistent) || id[0].text() != "storage")
    throw InputError(fmt::format("{} stands where a storage should", describe(reference)));
  // Empty storages of different types may have one key.
  Storage named = storageNamedBy(id);
  named.bytes = storages_.at(id[2].text()).bytes;
  return named;
}

void TorchArchive::checkStorages() const {
  for (const auto& [key, storage] : storages_) storage.bytes->finishCheck();
}

}  // namespace metatrace
