#include "metatrace/render/checkpoint_views.h"
#include "metatrace/render/checkpoints.h"
#include "phrases.h"
#include "json/common_fields.h"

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

void reportDiffJson(const checkpoint::Diff& diff, const Sink& sink) { writeJson(diff, sink); }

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
  writeJson(verification, sink);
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
  writeJson(checkpoint::ReadsView{ranks}, sink);
}

void reportConvertedText(const checkpoint::Converted& converted, std::string_view destination, const Sink& sink) {
  sink(fmt::format("Wrote {}, {}{}, to {} ({}).\n", counted(converted.tensors, "tensor"),
                   readableBytes(converted.bytes),
                   converted.values > 0 ? ", and " + counted(converted.values, "other value") : "",
                   printable(destination), counted(converted.files, "data file")));
}

void reportConvertedJson(const checkpoint::Converted& converted, const Sink& sink) { writeJson(converted, sink); }

std::string progressText(int64_t done, int64_t total) {
  return fmt::format("{:3.0f}%  {} of {}",
                     100.0 * static_cast<double>(done) / static_cast<double>(std::max<int64_t>(total, 1)),
                     readableBytes(done), readableBytes(total));
}

Verdict isSame(const checkpoint::Diff& diff) {
  if (!diff.isEmpty()) return {Truth::False};
  if (diff.notCompared.empty()) return {Truth::True};
  return {Truth::Unknown, fmt::format("the elements of {} cannot be read", diff.notCompared[0])};
}

Verdict isWhole(const checkpoint::Verification& verification) {
  if (!verification.problems.empty()) return {Truth::False};
  if (verification.isWhole()) return {Truth::True};
  return {Truth::Unknown, verification.isComplete() ? kSaveUnrecorded : verification.whyUnknown};
}

namespace checkpoint {

static void describeFields(FieldList<KeyDifference>& fields) {
  fields.record("KeyDifference", "An item that two checkpoints both have, but not alike.");
  fields.add("key", "Empty for the outermost container.", &KeyDifference::key);
  fields.add("field", "What differs. Nesting is a container, or the type of a key.", &KeyDifference::field)
      .oneOf({"kind", "dtype", "sizes", "data", "value", "nesting"});
  fields.add("in_first", "What the first has. For data, its first element that differs.", &KeyDifference::first);
  fields.add("in_second", "What the second has.", &KeyDifference::second);
  fields.addOptional("elements", "For data, how many elements differ.",
                     [](auto& it) { return onlyIf(it.elements > 0, it.elements); });
  fields.addOptional("largest_gap", "For real numbers, the largest difference.", &KeyDifference::largestGap);
}

void describeFields(FieldList<Diff>& fields) {
  fields.report("Diff", "How two checkpoints differ.");
  addVerdict(fields, "is_same", "Whether they are the same, or null if that is unknown.", isSame);
  fields.add("same", "How many items agree.", &Diff::same);
  fields.add("compared_data", "Whether data was read.", &Diff::comparedData);
  fields.add("only_in_first", "Keys.", &Diff::onlyInFirst);
  fields.add("only_in_second", "Keys.", &Diff::onlyInSecond);
  fields.add("not_compared", "Keys whose elements cannot be read, and are not stored alike.", &Diff::notCompared);
  fields.add("key_differences", "The items that differ.", &Diff::differences);
}

void describeFields(FieldList<Verification>& fields) {
  fields.report("Verification", "Whether a checkpoint is whole.");
  addVerdict(fields, "is_whole", "The answer, or null if it is unknown.", isWhole);
  fields.add("problems", "A sentence each.", &Verification::problems);
  fields.add("item_count", "How many items it has.", &Verification::items);
  fields.add("file_count", "How many data files it has.", &Verification::files);
  fields.add("bytes_with_crc", "Tensor data that a CRC covers.", &Verification::bytesWithCrc);
  fields.add("bytes_without_crc", "Tensor data in which a changed bit would go unnoticed.",
             &Verification::bytesWithoutCrc);
}

namespace {

struct NumberedReads {
  int64_t rank;
  const RankReads& reads;
};

void describeFields(FieldList<NumberedReads>& fields) {
  fields.record("RankReads", "What one rank would read.");
  fields.add("rank", "Counted from 0.", &NumberedReads::rank);
  fields.add("bytes", "The tensor data that it needs.", [](auto& it) { return it.reads.neededBytes; });
  fields.add("chunk_bytes", "The size of the chunks that hold that.", [](auto& it) { return it.reads.chunkBytes; });
  fields.add("item_count", "How many reads it makes.", [](auto& it) { return it.reads.items; });
  fields.add("file_count", "How many files it opens.", [](auto& it) { return it.reads.files; });
}

}  // namespace

void describeFields(FieldList<ReadsView>& fields) {
  fields.report("ReadPlan", "What each rank of a new mesh would read.");
  fields.add("ranks", "In order.", [](const ReadsView& it) {
    return listOf(it.ranks, [&](const RankReads& reads) { return NumberedReads{&reads - it.ranks.data(), reads}; });
  });
}

void describeFields(FieldList<Converted>& fields) {
  fields.report("Conversion", "What a conversion wrote.");
  fields.add("tensor_count", "How many tensors.", &Converted::tensors);
  fields.add("value_count", "How many other values.", &Converted::values);
  fields.add("bytes", "Of tensor data.", &Converted::bytes);
  fields.add("file_count", "How many data files.", &Converted::files);
}

std::vector<JsonCommand> allCommands() {
  std::vector<JsonCommand> commands = graphCommands();
  commands.insert(commands.end(), {{"checkpoint list", {reportTypeOf<ListingView>, errorReportType}},
                                   {"checkpoint diff", {reportTypeOf<Diff>, errorReportType}},
                                   {"checkpoint verify", {reportTypeOf<Verification>, errorReportType}},
                                   {"checkpoint plan", {reportTypeOf<ReadsView>, errorReportType}},
                                   {"checkpoint convert", {reportTypeOf<Converted>, errorReportType}}});
  return commands;
}

}  // namespace checkpoint
}  // namespace metatrace
