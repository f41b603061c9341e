#pragma once

// The reports about checkpoints, as `report_views.h` has those about graphs.

#include "metatrace/checkpoint/convert.h"
#include "metatrace/render/field_list.h"
#include "metatrace/render/json_schema.h"

namespace metatrace::checkpoint {

struct ListingView {
  const Listing& listing;
  bool hasDigests;
};

struct ReadsView {
  std::span<const RankReads> ranks;
};

void describeFields(FieldList<ListingView>& fields);
void describeFields(FieldList<Diff>& fields);
void describeFields(FieldList<Verification>& fields);
void describeFields(FieldList<ReadsView>& fields);
void describeFields(FieldList<Converted>& fields);

/// The commands under `checkpoint`, after those of `graphCommands`.
std::vector<JsonCommand> allCommands();

}  // namespace metatrace::checkpoint
