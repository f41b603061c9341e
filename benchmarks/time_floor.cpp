// The least that any reader of a .pt2 file does: it finds the graph, checks its CRC, and indexes its JSON. It decodes
// no value and writes nothing. The caller times the process.

#include "metatrace/formats/mapped_file.h"
#include "metatrace/formats/zip.h"

#include <simdjson.h>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: time_floor MODEL");
  const metatrace::MappedFile file(argv[1]);
  const metatrace::ZipArchive zip(file.bytes());
  for (const metatrace::ZipArchive::Member& member : zip.members()) {
    if (!member.name.ends_with("models/model.json")) continue;
    std::string buffer;
    const std::string_view text = zip.read(member, buffer, simdjson::SIMDJSON_PADDING);
    simdjson::ondemand::parser parser;
    return parser.iterate(text, text.size() + simdjson::SIMDJSON_PADDING).error();
  }
  throw std::runtime_error("it has no models/model.json");
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
