#pragma once

// The answers about checkpoints, as text for people and as the JSON of `docs/formats.md`.

#include "metatrace/analysis/verdict.h"
#include "metatrace/checkpoint/convert.h"
#include "metatrace/formats/sink.h"

namespace metatrace {

struct TreeOptions {
  /// One line for each key, in the checkpoint's order.
  bool isFlat = false;
  /// How many levels of the tree to open. 0 opens all.
  size_t depth = 0;
};

/// Three or more numbered siblings that are alike, such as layers, are shown once.
void reportListingText(const checkpoint::Listing& listing, const TreeOptions& options, const Sink& sink);
void reportListingJson(const checkpoint::Listing& listing, bool hasDigests, const Sink& sink);

Verdict isSame(const checkpoint::Diff& diff);
void reportDiffText(const checkpoint::Diff& diff, const Sink& sink);
void reportDiffJson(const checkpoint::Diff& diff, const Sink& sink);

Verdict isWhole(const checkpoint::Verification& verification);
void reportVerificationText(const checkpoint::Verification& verification, const Sink& sink);
void reportVerificationJson(const checkpoint::Verification& verification, const Sink& sink);

void reportReadsText(std::span<const checkpoint::RankReads> ranks, const Sink& sink);
void reportReadsJson(std::span<const checkpoint::RankReads> ranks, const Sink& sink);

void reportConvertedText(const checkpoint::Converted& converted, std::string_view destination, const Sink& sink);
void reportConvertedJson(const checkpoint::Converted& converted, const Sink& sink);

}  // namespace metatrace
