#pragma once

#include "metatrace/analysis/weights.h"
#include "metatrace/formats/json_writer.h"

namespace metatrace {

std::string weightsText(const WeightsCheck& check);
void writeWeights(JsonWriter& json, const WeightsCheck& check);

}  // namespace metatrace
