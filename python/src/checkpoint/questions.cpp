// What `meta-trace checkpoint` does, for `metatrace.checkpoint`. The work runs without the GIL.

#include "interruptible.h"
#include "metatrace/analysis/fit.h"
#include "metatrace/render/checkpoint_views.h"
#include "metatrace/render/checkpoints.h"
#include "metatrace/tensor/typed_text.h"
#include "report_objects.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace metatrace::python {
namespace {

using namespace checkpoint;
using Patterns = std::vector<std::string>;

/// A checkpoint that is yet to be opened.
struct CheckpointSource {
  std::string path;
  OpenOptions options;

  Checkpoint open() const { return Checkpoint(path, options); }
};

/// A report, and the warnings that the command would print.
using WithWarnings = nb::typed<nb::tuple, Rendered, TupleOf<nb::str>>;

WithWarnings withWarnings(const Rendered& report, std::initializer_list<std::span<const std::string>> lists) {
  nb::list warnings;
  for (const std::span<const std::string> list : lists)
    for (const std::string& warning : list) warnings.append(toText(warning));
  return nb::make_tuple(report, nb::tuple(warnings));
}

template <class Work>
auto withoutGil(const Work& work) {
  const WithoutGil released;
  return work();
}

void checkForInterruption(int64_t, int64_t) { checkInterruption(); }

WithWarnings listItems(const CheckpointSource& source, bool hasDigests, bool isFlat, size_t depth) {
  const Checkpoint opened = withoutGil([&] { return source.open(); });
  const Listing listing = withoutGil([&] { return list(opened, {hasDigests, true}, checkForInterruption); });
  auto text = [&](const Sink& sink) { reportListingText(listing, {isFlat, depth}, sink); };
  return withWarnings(render(ListingView{listing, hasDigests}, text), {opened.warnings(), listing.warnings});
}

WithWarnings diffItems(const CheckpointSource& a, const CheckpointSource& b, bool comparesData) {
  const Checkpoint first = withoutGil([&] { return a.open(); });
  const Checkpoint second = withoutGil([&] { return b.open(); });
  const Diff found = withoutGil([&] { return diff(first, second, comparesData, checkForInterruption); });
  auto text = [&](const Sink& sink) { reportDiffText(found, sink); };
  return withWarnings(render(found, text), {first.warnings(), second.warnings()});
}

WithWarnings verifyFiles(const CheckpointSource& source) {
  const Verification found = withoutGil([&] { return verify(source.path, checkForInterruption, source.options); });
  return withWarnings(render(found, [&](const Sink& sink) { reportVerificationText(found, sink); }), {found.warnings});
}

WithWarnings planRanks(const CheckpointSource& source, const std::string& ranks) {
  const Mesh mesh = parseMesh(ranks);
  const Checkpoint opened = withoutGil([&] { return source.open(); });
  const std::vector<RankReads> reads = withoutGil([&] { return planReads(opened, mesh); });
  auto text = [&](const Sink& sink) { reportReadsText(reads, sink); };
  return withWarnings(render(ReadsView{reads}, text), {opened.warnings()});
}

WithWarnings convertFiles(const CheckpointSource& source, const nb::bytes& destination, const std::string& to,
                          const std::string& ranks, const Patterns& only, const Patterns& exclude,
                          const std::string& stripPrefix, const std::optional<std::string>& dtype, const Patterns& cast,
                          const Patterns& noCast, const std::optional<std::string>& shardSize, bool isTensorsOnly,
                          bool overwrites) {
  const std::optional<Format> format = parseFormat(to);
  if (!format) throw InputError("'" + to + "' is no format of checkpoints, which are dcp, torch and safetensors");
  const ConversionOptions options{.format = *format,
                                  .mesh = parseMesh(ranks),
                                  .only = only,
                                  .exclude = exclude,
                                  .stripPrefix = stripPrefix,
                                  .dtype = dtype ? std::optional(parseTypedDType(*dtype)) : std::nullopt,
                                  .shardBytes = shardSize ? std::optional(parseBytes(*shardSize)) : std::nullopt,
                                  .dropsWhatCannotBeHeld = isTensorsOnly,
                                  .overwrites = overwrites,
                                  .cast = cast,
                                  .noCast = noCast};
  const std::string path(viewOf(destination));
  const Checkpoint opened = withoutGil([&] { return source.open(); });
  const Converted done = withoutGil([&] { return convert(opened, path, options, checkForInterruption); });
  auto text = [&](const Sink& sink) { reportConvertedText(done, path, sink); };
  return withWarnings(render(done, text), {opened.warnings(), done.warnings});
}

}  // namespace

void bindCheckpointQuestions(nb::module_& module) {
  using namespace nb::literals;
  const LazyReportType reports[] = {reportTypeOf<ListingView>, reportTypeOf<Diff>, reportTypeOf<Verification>,
                                    reportTypeOf<ReadsView>, reportTypeOf<Converted>};
  addRecordClasses(module, reports);
  auto source = [](const nb::bytes& path, std::optional<int64_t> ranks, const Patterns& lowest, bool isOneSave) {
    return CheckpointSource{std::string(viewOf(path)),
                            {.sourceRanks = ranks, .fromLowestRank = lowest, .isOneSave = isOneSave}};
  };
  const nb::call_guard<Interruptible> interruptible;
  nb::class_<CheckpointSource>(module, "CheckpointSource")
      .def(nb::new_(source), "path"_a, "source_ranks"_a.none(), "lowest_rank"_a, "one_save"_a)
      .def("list_items", listItems, interruptible)
      .def("diff", diffItems, interruptible)
      .def("verify", verifyFiles, interruptible)
      .def("plan", planRanks, interruptible)
      .def("convert", convertFiles, "destination"_a, "to"_a, "ranks"_a, "only"_a, "exclude"_a, "strip_prefix"_a,
           "dtype"_a.none(), "cast"_a, "no_cast"_a, "shard_size"_a.none(), "tensors_only"_a, "overwrite"_a,
           interruptible);
}

}  // namespace metatrace::python
