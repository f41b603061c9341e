#include "pt2/weights.h"

#include "metatrace/formats/torch_save.h"
#include "metatrace/frontends/exports.h"
#include "pt2/json.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/Endian.h>

namespace metatrace::pt2 {
namespace {

struct Place {
  uint32_t storage;
  uint64_t storageBytes;
  /// Set where the graph's own record lacks it.
  int64_t offset = 0;
  /// The member that has its bytes, if it has one of its own.
  std::string member = {};
};

class Places {
public:
  explicit Places(const ZipArchive& zip) : zip_(zip) {}

  /// False if the archive does not say.
  bool read(const WeightFiles& files) {
    if (const ZipArchive::Member* config = zip_.find(files.config)) {
      readConfig(*config);
      return true;
    }
    const ZipArchive::Member* dictionary = zip_.find(files.dictionary);
    try {
      if (dictionary) readDictionary(*dictionary);
      return dictionary != nullptr;
    } catch (const InputError&) {
      return false;  // People empty it to make the file small.
    }
  }

  const Place* find(std::string_view target) const {
    const auto found = byTarget_.find(target);
    return found == byTarget_.end() ? nullptr : &found->second;
  }

private:
  void readConfig(const ZipArchive::Member& config) {
    llvm::StringMap<uint64_t> sizes;
    for (const ZipArchive::Member& member : zip_.members()) sizes[member.name] = member.size;
    const std::string folder = config.name.substr(0, config.name.rfind('/') + 1);
    llvm::StringMap<uint32_t> storages;
    std::string buffer;
    simdjson::dom::parser parser;
    for (const auto [target, payload] :
         parseJson(parser, zip_.read(config, buffer, simdjson::SIMDJSON_PADDING))["config"].get_object()) {
      if (bool isPickled = false; payload["use_pickle"].get(isPickled) == simdjson::SUCCESS && isPickled)
        continue;  // Then the member is larger than the data.
      const std::string member = folder + std::string(payload["path_name"].get_string().value());
      byTarget_[target] = {storages.try_emplace(member, count_++).first->second, sizes.lookup(member), 0, member};
    }
  }

  void readDictionary(const ZipArchive::Member& member) {
    const std::shared_ptr<CheckedBytes> bytes = zip_.open(member);
    bytes->skipCheck();  // That would read every weight.
    const TorchArchive archive(bytes);
    const pickle::Value root = archive.root();
    const std::span<const pickle::Value> items = (root.isObject() ? root.assigned() : root).items();
    llvm::DenseMap<const CheckedBytes*, uint32_t> storages;
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      const std::optional<SavedTensor> tensor = archive.tensor(items[i + 1]);
      if (const CheckedBytes* storage = tensor ? tensor->stored.storage.get() : nullptr)
        byTarget_[items[i].text()] = {storages.try_emplace(storage, count_++).first->second, storage->size(),
                                      tensor->stored.offset};
    }
  }

  const ZipArchive& zip_;
  llvm::StringMap<Place> byTarget_;
  uint32_t count_ = 0;
};

std::optional<int64_t> literalAt(const ZipArchive& zip, const Place& place) {
  if (place.storageBytes != sizeof(int64_t)) return std::nullopt;
  std::string buffer;
  const ZipArchive::Member* order = zip.find(place.member.substr(0, place.member.find('/')) + "/byteorder");
  const ZipArchive::Member* data = zip.find(place.member);
  if (!order || !data || zip.read(*order, buffer) != "little") return std::nullopt;
  return static_cast<int64_t>(llvm::support::endian::read64le(zip.read(*data, buffer).data()));
}

}  // namespace

void tieWeights(const ZipArchive& zip, const WeightFiles& weights, const WeightFiles& constants,
                GraphBuilder& builder) {
  const Graph& graph = builder.graph();
  // Meta and empty tensors are all given one member, and that means nothing.
  auto hasData = [&](const Input& input) {
    const auto* record = std::get_if<TensorRecord>(graph.recordOf(input.value));
    return input.kind != Input::Kind::User && record && !record->device.isMeta() &&
           !product(record->meta.sizes).isSameAs(0);
  };
  if (llvm::none_of(graph.inputs, hasData)) return;

  Places places(zip);
  const bool hasWeights = places.read(weights);
  const bool hasConstants = places.read(constants);
  auto isUntold = [&](const Input& input) {
    return hasData(input) && !(input.kind == Input::Kind::Constant || !input.isPersistent ? hasConstants : hasWeights);
  };
  if (llvm::any_of(graph.inputs, isUntold))
    builder.addWarning(std::string("the file does not say which weights are tied, so none are") +
                       (graph.hasRecordedOffsets ? "" : ", nor where they start, so each starts at 0"));
  const std::vector<size_t> literals = loopLiterals(graph);
  for (size_t position = 0; position < graph.inputs.size(); ++position) {
    Input input = graph.inputs[position];
    const Place* place = hasData(input) ? places.find(input.target) : nullptr;
    if (!place) continue;
    input.storage = place->storage;
    input.storageBytes = static_cast<int64_t>(std::min<uint64_t>(place->storageBytes, INT64_MAX));
    const bool isLiteral = std::ranges::binary_search(literals, position);
    if (const std::optional<int64_t> literal = isLiteral ? literalAt(zip, *place) : std::nullopt)
      input.elements = builder.arena().save({{Arg(SymInt(*literal))}});
    builder.describeInput(position, input);
    if (place->offset == 0) continue;
    TensorRecord record = std::get<TensorRecord>(*graph.recordOf(input.value));
    record.meta.offset = place->offset;
    builder.setRecord(input.value, builder.addRecord(std::move(record)));
  }
}

}  // namespace metatrace::pt2
