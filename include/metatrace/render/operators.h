#pragma once

#include "metatrace/formats/sink.h"
#include "metatrace/graph/coverage.h"

namespace metatrace {

/// Each operator with its schema.
void listOperatorsText(std::span<const KnownOperator> operators, const Sink& sink);
void listOperatorsJson(std::span<const KnownOperator> operators, const Sink& sink);

/// Each operator of a model with its number of nodes, and why any of them is missing.
void reportCoverageText(std::span<const OperatorUse> uses, const Sink& sink);
void reportCoverageJson(std::span<const OperatorUse> uses, const Sink& sink);

}  // namespace metatrace
