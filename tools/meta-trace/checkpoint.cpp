#include "commands.h"
#include "metatrace/analysis/fit.h"
#include "metatrace/render/checkpoints.h"
#include "metatrace/render/terminal.h"
#include "metatrace/support/interruption.h"

#include <unistd.h>

#include <chrono>
#include <csignal>

namespace metatrace::cli {
namespace {

using checkpoint::Checkpoint;

/// One line on standard error, if that is a terminal. It is wiped when the work ends.
class ProgressLine {
public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (shownAt_) std::fputs("\r\033[K", stderr);
  }

  void operator()(int64_t done, int64_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (!isTerminal_ || (shownAt_ && now - *shownAt_ < std::chrono::milliseconds(100))) return;
    shownAt_ = now;
    std::fputs(("\r" + progressText(done, total) + "\033[K").c_str(), stderr);
  }

private:
  bool isTerminal_ = ::isatty(STDERR_FILENO) != 0;
  std::optional<std::chrono::steady_clock::time_point> shownAt_;
};

template <class Work>
auto withProgress(const Work& work) {
  ProgressLine line;
  return work(std::ref(line));
}

volatile std::sig_atomic_t stopSignal = 0;

struct Stopped : std::exception {};

void throwIfStopped() {
  if (stopSignal != 0) throw Stopped();
}

/// Lets Ctrl-C and the like end a conversion by an exception, which removes its files. A second one ends it at once.
void catchStopSignals() {
  struct sigaction action = {};
  action.sa_handler = [](int signal) { stopSignal = signal; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP})
    if (std::signal(signal, SIG_IGN) != SIG_IGN) ::sigaction(signal, &action, nullptr);
}

checkpoint::ConversionOptions conversionOf(const CheckpointOptions& options) {
  checkpoint::ConversionOptions conversion{
      .format = checkpoint::parseFormat(options.target).value_or(checkpoint::Format::Dcp),
      .mesh = checkpoint::parseMesh(options.ranks),
      .only = options.only,
      .exclude = options.exclude,
      .stripPrefix = options.stripPrefix,
      .dropsWhatCannotBeHeld = options.isTensorsOnly,
      .overwrites = options.overwrites,
      .cast = options.cast,
      .noCast = options.noCast};
  if (!options.dtype.empty()) conversion.dtype = parseTypedDType(options.dtype);
  if (!options.shardSize.empty()) conversion.shardBytes = parseBytes(options.shardSize);
  return conversion;
}

Checkpoint warned(Checkpoint opened) {
  warn(opened.warnings());
  return opened;
}

checkpoint::OpenOptions openingOf(const CheckpointOptions& options) {
  return {.sourceRanks = options.sourceRanks, .fromLowestRank = options.fromLowestRank, .isOneSave = options.isOneSave};
}

}  // namespace

Checkpoint openCheckpoint(const std::string& path) { return warned(Checkpoint(path)); }

ExitStatus runCheckpointList(const CheckpointOptions& options) {
  const bool isJson = options.format == "json";
  const Checkpoint opened = warned(Checkpoint(options.path, openingOf(options)));
  const checkpoint::Listing listing = withProgress([&](auto progress) {
    return list(opened, {options.digests, !isJson}, progress);
  });
  warn(listing.warnings);
  if (isJson)
    reportListingJson(listing, options.digests, writeOutput);
  else
    reportListingText(listing, {options.isFlat, options.depth}, writeOutput);
  return Done;
}

ExitStatus runCheckpointDiff(const CheckpointOptions& options) {
  const Checkpoint first = warned(Checkpoint(options.path, openingOf(options)));
  const Checkpoint second = warned(Checkpoint(options.otherPath, openingOf(options)));
  const checkpoint::Diff found =
      withProgress([&](auto progress) { return diff(first, second, !options.isMetadataOnly, progress); });
  (options.format == "json" ? reportDiffJson : reportDiffText)(found, writeOutput);
  const Verdict same = isSame(found);
  if (same.truth == Truth::Unknown)
    writeDiagnostic("meta-trace: whether they are the same is unknown, because " + same.whyUnknown);
  return statusOf(same.truth);
}

ExitStatus runCheckpointVerify(const CheckpointOptions& options) {
  const checkpoint::Verification found =
      withProgress([&](auto progress) { return checkpoint::verify(options.path, progress, openingOf(options)); });
  warn(found.warnings);
  (options.format == "json" ? reportVerificationJson : reportVerificationText)(found, writeOutput);
  return statusOf(isWhole(found).truth);
}

ExitStatus runCheckpointPlan(const CheckpointOptions& options) {
  const checkpoint::Mesh mesh = checkpoint::parseMesh(options.ranks);
  const Checkpoint opened = warned(Checkpoint(options.path, openingOf(options)));
  (options.format == "json" ? reportReadsJson : reportReadsText)(planReads(opened, mesh), writeOutput);
  return Done;
}

ExitStatus runCheckpointConvert(const CheckpointOptions& options) {
  const checkpoint::ConversionOptions conversion = conversionOf(options);
  const Checkpoint source(options.path, openingOf(options));
  catchStopSignals();
  try {
    const Interruption interruption(throwIfStopped);
    const checkpoint::Converted converted = withProgress([&](auto show) {
      return convert(source, options.otherPath, conversion, [&](int64_t done, int64_t total) {
        checkInterruptionNow();
        show(done, total);
      });
    });
    warn(source.warnings());
    warn(converted.warnings);
    if (options.format == "json")
      reportConvertedJson(converted, writeOutput);
    else
      reportConvertedText(converted, options.otherPath, writeOutput);
    return Done;
  } catch (const Stopped&) {
    std::raise(stopSignal);
    return BadUsage;
  }
}

}  // namespace metatrace::cli
