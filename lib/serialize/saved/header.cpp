// Telling a saved graph that this release reads from any other text.

#include "metatrace/serialize/saved_graph.h"
#include "metatrace/tensor/typed_text.h"
#include "saved/format.h"
#include "saved/reader.h"

#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

using namespace json;

constexpr const char* kOtherJson = "it starts like JSON, but is not a graph that meta-trace saved";

/// Other JSON may be large, so this does not parse it.
void refuseOtherJson(llvm::StringRef text) {
  auto has = [&](std::string_view word) { return text.contains(fmt::format("\"{}\"", word)); };
  if (has(saved::kFormat)) return;
  if (has("layout_guard_origins"))
    throw InputError("it is the JSON output of meta-trace dump or check, or of to_json(), which cannot be read back: "
                     "give the model itself, or a file from graph.save()");
  if (has("graph_module")) throw InputError("it is one member of a .pt2 file: give the whole .pt2 file");
  throw InputError(kOtherJson);
}

void checkHeader(Object document) {
  if (std::string_view format; document["format"].get(format) != simdjson::SUCCESS || format != saved::kFormat)
    throw InputError(kOtherJson);
  int64_t version = 0;
  if (document["version"].get(version) != simdjson::SUCCESS || version < 1)
    throw InputError("the saved graph is damaged: it has no valid version");
  if (version > saved::kVersion)
    throw InputError(fmt::format("it is a saved graph of version {}, and this release reads only up to version {}, so "
                                 "upgrade meta-trace",
                                 version, saved::kVersion));
}

}  // namespace

bool startsLikeSavedGraph(std::string_view bytes) {
  std::string buffer;
  return llvm::StringRef(decodeText(bytes.substr(0, size_t{1} << 16), buffer)).ltrim().consume_front("{");
}

std::shared_ptr<const Graph> readSavedGraph(std::string_view bytes, const RuleTable& rules) {
  if (bytes.size() > saved::kMostBytes) throw InputError("it is larger than 1 GiB, which no saved graph is");
  std::string buffer;
  const llvm::StringRef text = decodeText(bytes, buffer);
  refuseOtherJson(text);
  simdjson::dom::parser parser;
  Object document;
  const simdjson::error_code code = parser.parse(text.data(), text.size()).get(document);
  if (code == simdjson::MEMALLOC) throw std::bad_alloc();
  if (code == simdjson::UTF8_ERROR) throw InputError("it is not in UTF-8, as a saved graph is");
  if (code != simdjson::SUCCESS) throw InputError("the saved graph is not valid JSON, so it is cut short or damaged");
  checkHeader(document);
  try {
    return saved::readDocument(document, rules);
  } catch (const Error& error) {
    throw InputError(fmt::format("the saved graph is damaged: {}", error.what()));
  }
}

}  // namespace metatrace
