#pragma once

#include "metatrace/analysis/weights.h"
#include "metatrace/render/field_list.h"

namespace metatrace {

std::string weightsText(const WeightsCheck& check);
void describeFields(FieldList<WeightsCheck>& fields);

}  // namespace metatrace
