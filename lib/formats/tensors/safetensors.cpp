#include "metatrace/formats/safetensors.h"

#include "json_fields.h"
#include "little_endian.h"
#include "metatrace/formats/json_writer.h"
#include "metatrace/support/order_by.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/typed_text.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/Endian.h>

namespace metatrace {
namespace {

constexpr uint64_t kLongestJson = 100'000'000;
constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr const char* kNotesKey = "__metadata__";
constexpr std::string_view kShardsKey = "DCP_SHARDING_INFO";

constexpr std::pair<std::string_view, DType> kSafetensorsDTypes[] = {
    {"F32", DType::Float32},
    {"BF16", DType::BFloat16},
    {"F16", DType::Float16},
    {"F64", DType::Float64},
    {"I64", DType::Int64},
    {"I32", DType::Int32},
    {"I16", DType::Int16},
    {"I8", DType::Int8},
    {"U64", DType::UInt64},
    {"U32", DType::UInt32},
    {"U16", DType::UInt16},
    {"U8", DType::UInt8},
    {"BOOL", DType::Bool},
    {"C64", DType::Complex64},
    {"F8_E4M3", DType::Float8E4M3FN},
    {"F8_E5M2", DType::Float8E5M2},
    {"F8_E4M3FNUZ", DType::Float8E4M3FNUZ},
    {"F8_E5M2FNUZ", DType::Float8E5M2FNUZ},
    {"F8_E8M0", DType::Float8E8M0FNU},
    // The format counts 4-bit elements, and PyTorch counts pairs.
    {"F4", DType::Float4E2M1FNx2},
};

std::optional<DType> parseSafetensorsDType(std::string_view name) {
  for (const auto& [known, dtype] : kSafetensorsDTypes)
    if (known == name) return dtype;
  return std::nullopt;
}

std::string_view safetensorsName(DType dtype) {
  for (const auto& [name, known] : kSafetensorsDTypes)
    if (known == dtype) return name;
  return {};
}

json::Object parseObject(simdjson::dom::parser& parser, std::string_view text, std::string_view what) {
  json::Element root;
  const simdjson::error_code error = parser.parse(text.data(), text.size()).get(root);
  if (error == simdjson::DEPTH_ERROR) throw InputError(fmt::format("{} is nested more than 1,000 deep", what));
  if (error) throw InputError(fmt::format("{} is not valid JSON: {}", what, simdjson::error_message(error)));
  return json::as<json::Object>(root, what);
}

Ints integersOf(json::Object object, std::string_view key) {
  Ints numbers;
  for (const json::Element item : json::field<json::Array>(object, key)) {
    if (item.is_uint64() && !item.is_int64()) throw InputError(fmt::format("a number in {} overflows 64 bits", key));
    numbers.push_back(json::as<int64_t>(item, key));
  }
  return numbers;
}

struct Placed {
  SafetensorsFile::Tensor tensor;
  int64_t begin;
  int64_t end;
};

Placed readEntry(std::string_view name, json::Element value) {
  const auto entry = json::as<json::Object>(value, "its entry");
  const auto dtypeName = json::field<std::string_view>(entry, "dtype");
  const DType dtype = parseSafetensorsDType(dtypeName).value_or(kStandInDType);
  Ints sizes = integersOf(entry, "shape");
  const Ints range = integersOf(entry, "data_offsets");
  // PyTorch's dtype is a pair of 4-bit elements, and cannot describe a row of odd length.
  const bool isPairs = dtype == DType::Float4E2M1FNx2;
  if (dtype == kStandInDType || (isPairs && (sizes.empty() || sizes.back() % 2 != 0))) {
    if (dtypeName.empty()) throw InputError("its dtype has no name");
    if (range.size() != 2 || range[0] < 0 || range[1] < range[0] ||
        (contiguousBytes(sizes, kStandInDType) == 0) != (range[0] == range[1]))
      throw InputError(fmt::format("the sizes {} cannot have the data_offsets {}", sizes, range));
    return {{std::string(name), {.dtype = kStandInDType, .sizes = sizes, .unknownDType = std::string(dtypeName)}},
            range[0],
            range[1]};
  }
  if (isPairs) sizes.back() /= 2;
  const int64_t bytes = contiguousBytes(sizes, dtype);
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0] || range[1] - range[0] != bytes)
    throw InputError(fmt::format("{}{} takes {} bytes, but its data_offsets are {}", dtype, sizes, bytes, range));
  return {{std::string(name), {.dtype = dtype, .sizes = sizes, .strides = rowMajorStrides(sizes)}}, range[0], range[1]};
}

void readShardOffsets(std::string_view text, SafetensorsFile& file) {
  simdjson::dom::parser parser;
  llvm::StringMap<Ints> offsets;
  for (const auto [name, shard] : parseObject(parser, text, kShardsKey))
    offsets[name] = integersOf(json::as<json::Object>(shard, kShardsKey), "saved_offsets");
  for (SafetensorsFile::Tensor& tensor : file.tensors)
    if (const auto found = offsets.find(tensor.name); found != offsets.end()) tensor.offsets = found->second;
}

bool startsLikeObject(std::string_view start) {
  std::string buffer;
  return llvm::StringRef(decodeText(start, buffer)).ltrim().consume_front("{");
}

}  // namespace

bool startsLikeSafetensors(std::string_view start) {
  return start.size() > kLengthBytes && llvm::support::endian::read64le(start.data()) <= UINT32_MAX &&
         startsLikeObject(start.substr(kLengthBytes));
}

SafetensorsFile readSafetensors(const Source& source) {
  char lengthBytes[kLengthBytes];
  source->read(0, lengthBytes);
  const uint64_t length = llvm::support::endian::read64le(lengthBytes);
  if (length > kLongestJson) throw InputError("its header is longer than the format's limit of 100 MB");
  const std::string text = windowOf(source, kLengthBytes, length)->readUpTo(0, length);

  SafetensorsFile file;
  simdjson::dom::parser parser;
  std::vector<Placed> entries;
  llvm::StringSet<> names;
  for (const auto [name, value] : parseObject(parser, text, "its header")) {
    try {
      if (!names.insert(name).second) throw InputError("it stands twice in the header");
      if (name != kNotesKey)
        entries.push_back(readEntry(name, value));
      else if (!value.is_null())
        for (const auto [key, note] : json::as<json::Object>(value, "it"))
          file.notes[std::string(key)] = json::as<std::string_view>(note, key);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", name, error.what()));
    }
  }

  llvm::sort(entries, orderBy([](const Placed& entry) { return std::tie(entry.begin, entry.end, entry.tensor.name); }));
  const uint64_t start = kLengthBytes + length;
  int64_t end = 0;
  for (Placed& entry : entries) {
    if (entry.begin != std::exchange(end, entry.end))
      throw InputError(entry.tensor.name + ": its data does not start where the tensor before it ends");
    const Source data = windowOf(source, start + entry.begin, entry.end - entry.begin);
    if (entry.tensor.stored.unknownDType.empty())
      entry.tensor.stored.storage = std::make_shared<CheckedBytes>(data, std::nullopt, "");
    file.tensors.push_back(std::move(entry.tensor));
  }
  if (start + end != source->size())
    throw InputError(fmt::format("{} bytes follow its last tensor", source->size() - start - end));

  if (const auto version = file.notes.extract("DCP_VERSION")) checkDcpVersion(version.mapped());
  if (const auto shards = file.notes.extract(std::string(kShardsKey))) readShardOffsets(shards.mapped(), file);
  return file;
}

void checkDcpVersion(std::string_view version) {
  uint64_t major = 0;
  if (llvm::StringRef(version).split('.').first.getAsInteger(10, major))
    throw InputError(fmt::format("its version '{}' is no number", version.substr(0, 40)));
  if (major > 1)
    throw Unsupported(
        fmt::format("the distributed checkpoint has version {} of the format, and this release reads up to 1.x",
                    version.substr(0, 40)));
}

std::string whyNotInSafetensors(std::string_view name, DType dtype, const Ints& sizes) {
  if (name == kNotesKey || !simdjson::validate_utf8(name)) return "safetensors cannot have such a name";
  if (safetensorsName(dtype).empty()) return fmt::format("safetensors has no dtype {}", dtype);
  return dtype == DType::Float4E2M1FNx2 && sizes.empty() ? "safetensors has no scalars of 4-bit pairs" : "";
}

std::string safetensorsHeader(const SafetensorsFile& file) {
  std::string text;
  JsonWriter out([&](std::string_view block) { text += block; });
  out.raw("{").string(kNotesKey).raw(":{");
  out.join(file.notes, [&](const auto& note) { out.string(note.first).raw(":").string(note.second); }).raw("}");
  int64_t end = 0;
  for (const SafetensorsFile::Tensor& tensor : file.tensors) {
    const DType dtype = tensor.stored.dtype;
    Ints sizes = tensor.stored.sizes;
    const int64_t begin = std::exchange(end, end + contiguousBytes(sizes, dtype));
    if (dtype == DType::Float4E2M1FNx2) sizes.back() *= 2;
    out.raw(",").string(tensor.name).raw(R"(:{"dtype":)").string(safetensorsName(dtype));
    out.raw(R"(,"shape":[)").join(sizes, [&](int64_t size) { out.integer(size); });
    out.raw(R"(],"data_offsets":[)").integer(begin).raw(",").integer(end).raw("]}");
  }
  out.raw("}").flush();
  text.append(-text.size() % kLengthBytes, ' ');
  if (text.size() > kLongestJson) throw InputError("the header would be longer than the format's limit of 100 MB");
  std::string header;
  appendLittleEndian(header, uint64_t{text.size()});
  return header + text;
}

bool startsLikeIndex(std::string_view start) { return startsLikeObject(start); }

WeightMap readIndex(ByteSource& source) {
  if (source.size() > kLongestJson) throw InputError("it is JSON of more than 100 MB, which is too long for an index");
  const std::string bytes = source.readUpTo(0, source.size());
  std::string buffer;
  const std::string_view text = decodeText(bytes, buffer);
  simdjson::dom::parser parser;
  const auto files = json::optionalField<json::Object>(parseObject(parser, text, "it"), "weight_map");
  if (!files) throw InputError("it is JSON, but no checkpoint's index: it has no weight_map");
  WeightMap weights;
  for (const auto [name, file] : *files)
    weights.emplace_back(name, json::as<std::string_view>(file, fmt::format("the file of {}", name)));
  return weights;
}

std::string indexText(const WeightMap& weights, int64_t totalBytes) {
  std::string text;
  JsonWriter out([&](std::string_view block) { text += block; });
  out.raw("{\n  \"metadata\": {\n    \"total_size\": ").integer(totalBytes).raw("\n  },\n  \"weight_map\": {");
  out.join(weights, [&](const auto& weight) {
    if (!simdjson::validate_utf8(weight.first))
      throw InputError(weight.first + ": an index cannot have a name that is not UTF-8");
    out.raw("\n    ").string(weight.first).raw(": ").string(weight.second);
  });
  out.raw("\n  }\n}\n").flush();
  return text;
}

}  // namespace metatrace
