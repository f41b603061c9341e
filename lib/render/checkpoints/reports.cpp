#include "metatrace/render/checkpoints.h"
#include "metatrace/render/dump.h"
#include "phrases.h"

#include <fmt/core.h>

namespace metatrace {

using checkpoint::KeyDifference;
using checkpoint::RankReads;

void reportDiffText(const checkpoint::Diff& diff, const Sink& sink) {
  std::vector<std::string> lines;
  for (const KeyDifference& found : diff.differences) {
    std::string& line = lines.emplace_back((found.key.empty() ? "at the top" : found.key) + ": ");
    if (found.field == "data") {
      line += fmt::format("{} of {}", found.elements, counted(found.of, "element"));
      if (found.largestGap) line += fmt::format(", by at most {:.3g}", *found.largestGap);
      line += "; first ";
    }
    line += found.first == found.second ? "another value that starts as " + found.first
                                        : fmt::format("{} against {}", found.first, found.second);
  }
  std::string text = section("only in the first", linesOf(diff.onlyInFirst)) +
                     section("only in the second", linesOf(diff.onlyInSecond)) + section("different", linesOf(lines)) +
                     section("not stored alike, and their elements cannot be read", linesOf(diff.notCompared));
  text += fmt::format("{} {} {}.", counted(diff.same, "item"), diff.same == 1 ? "is" : "are",
                      diff.comparedData ? "the same, bit for bit" : "the same in dtype and sizes; no data was read");
  finishText(text, sink);
}

void reportDiffJson(const checkpoint::Diff& diff, const Sink& sink) {
  JsonWriter json(sink);
  json.raw(R"({"version":1,"same":)")
      .integer(static_cast<int64_t>(diff.same))
      .raw(R"(,"compared_data":)")
      .raw(jsonOf(diff.comparedData));
  writeStrings(json.raw(",\n\"only_in_first\":"), diff.onlyInFirst);
  writeStrings(json.raw(",\n\"only_in_second\":"), diff.onlyInSecond);
  writeStrings(json.raw(",\n\"not_compared\":"), diff.notCompared);
  auto write = [&](const KeyDifference& found) {
    json.raw(R"({"key":)").string(found.key).raw(R"(,"field":)").string(found.field);
    json.raw(R"(,"first":)").string(found.first).raw(R"(,"second":)").string(found.second);
    if (found.elements > 0) json.raw(R"(,"elements":)").integer(found.elements);
    if (found.largestGap) json.raw(R"(,"largest_gap":)").real(*found.largestGap);
    json.raw("}");
  };
  json.raw(",\n\"differences\":[").join(diff.differences, write, ",\n").raw("]}\n").flush();
}

constexpr const char* kSaveUnrecorded = "the ranks' files do not record which save they are from";

void reportVerificationText(const checkpoint::Verification& verification, const Sink& sink) {
  if (const size_t count = verification.problems.size(); count > 0)
    return finishText(section("The checkpoint has " + counted(count, "problem"), linesOf(verification.problems)), sink);
  const std::string contents =
      fmt::format("{} in {}", counted(verification.items, "item"), counted(verification.files, "data file"));
  std::string text = fmt::format("The checkpoint is whole: {}.\n", contents);
  if (!verification.isComplete())
    text = fmt::format("Unknown, because {}.\nNothing is wrong with the {}.\n", verification.whyUnknown, contents);
  else if (!verification.isWhole())
    text = fmt::format("Every rank is there, and nothing is wrong with the {}.\nWhether they are from one save is "
                       "unknown, because {}.\n",
                       contents, kSaveUnrecorded);
  if (verification.bytesWithCrc > 0)
    text += fmt::format("The CRCs of {} hold.\n", readableBytes(verification.bytesWithCrc));
  if (verification.bytesWithoutCrc > 0)
    text += fmt::format("No CRC is recorded for {}, so a changed bit there would go unnoticed.\n",
                        readableBytes(verification.bytesWithoutCrc));
  finishText(text, sink);
}

void reportVerificationJson(const checkpoint::Verification& verification, const Sink& sink) {
  JsonWriter json(sink);
  json.raw(R"({"version":1,"items":)").integer(static_cast<int64_t>(verification.items));
  json.raw(R"(,"files":)").integer(static_cast<int64_t>(verification.files));
  json.raw(R"(,"bytes_with_crc":)").integer(verification.bytesWithCrc);
  json.raw(R"(,"bytes_without_crc":)").integer(verification.bytesWithoutCrc);
  writeStrings(json.raw(",\n\"problems\":"), verification.problems);
  json.raw(",\n\"is_whole\":")
      .raw(verification.problems.empty() && !verification.isWhole() ? "null" : jsonOf(verification.isWhole()));
  if (verification.problems.empty() && !verification.isWhole())
    json.raw(R"(,"why_unknown":)").string(verification.isComplete() ? kSaveUnrecorded : verification.whyUnknown);
  json.raw("}\n").flush();
}

void reportReadsText(std::span<const RankReads> ranks, const Sink& sink) {
  std::vector<std::vector<std::string>> rows = {{"rank", "needs", "in chunks of", "items", "files"}};
  auto cellsOf = [](const RankReads& reads) {
    return std::vector<std::string>{"", readableBytes(reads.neededBytes), readableBytes(reads.chunkBytes),
                                    std::to_string(reads.items), std::to_string(reads.files)};
  };
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    std::vector<std::string> cells = cellsOf(ranks[first]);
    while (last + 1 < ranks.size() && cellsOf(ranks[last + 1]) == cells) ++last;
    cells[0] = first == last ? std::to_string(first) : fmt::format("{}-{}", first, last);
    rows.push_back(std::move(cells));
  }
  finishText(table(rows, ">>>>>") +
                 "\nEach figure is for one rank. To check a chunk's CRC, a rank reads all of that chunk.",
             sink);
}

void reportReadsJson(std::span<const RankReads> ranks, const Sink& sink) {
  JsonWriter json(sink);
  auto write = [&](const RankReads& reads) {
    json.raw(R"({"rank":)").integer(&reads - ranks.data()).raw(R"(,"bytes":)").integer(reads.neededBytes);
    json.raw(R"(,"chunk_bytes":)").integer(reads.chunkBytes).raw(R"(,"items":)").integer(reads.items);
    json.raw(R"(,"files":)").integer(reads.files).raw("}");
  };
  json.raw("{\"version\":1,\"ranks\":[\n").join(ranks, write, ",\n").raw("]}\n").flush();
}

void reportConvertedText(const checkpoint::Converted& converted, std::string_view destination, const Sink& sink) {
  sink(fmt::format("Wrote {}, {}{}, to {} ({}).\n", counted(converted.tensors, "tensor"),
                   readableBytes(converted.bytes),
                   converted.values > 0 ? ", and " + counted(converted.values, "other value") : "",
                   printable(destination), counted(converted.files, "data file")));
}

std::string progressText(int64_t done, int64_t total) {
  return fmt::format("{:3.0f}%  {} of {}",
                     100.0 * static_cast<double>(done) / static_cast<double>(std::max<int64_t>(total, 1)),
                     readableBytes(done), readableBytes(total));
}

}  // namespace metatrace
