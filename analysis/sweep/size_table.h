#pragma once

// What grids and lists of sizes share. Each throws InputError.

#include "metatrace/analysis/sweep.h"

namespace metatrace::analysis {

void checkRowCount(size_t count);
void addSizeName(SizeTable& table, std::string_view name);
/// A whole number that is not negative.
int64_t sizeIn(std::string_view text);

}  // namespace metatrace::analysis
