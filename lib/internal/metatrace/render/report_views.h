#pragma once

// The reports about graphs. Each is what its fields are read from, and is described in the file that prints its text.

#include "metatrace/analysis/steps.h"
#include "metatrace/graph/coverage.h"
#include "metatrace/render/dump.h"
#include "metatrace/render/field_list.h"
#include "metatrace/render/reports.h"
#include "metatrace/render/terminal.h"

namespace metatrace {

struct DumpView {
  const Inference& inference;
  std::span<const NodeId> nodes;
  std::optional<std::vector<OpenedNode>> opened = std::nullopt;
};

struct CheckView {
  const Inference& inference;
  const CheckReport& report;
};

struct DiagnosisView {
  const Failure& failure;
  const Diagnosis& diagnosis;
};

struct MemoryView {
  const Inference& inference;
  const MemoryReport& report;
};

struct BuffersView {
  const Inference& inference;
  const BufferReport& report;
};

struct ExplanationView {
  const Inference& inference;
  const Explanation& explanation;
};

struct OperatorsView {
  std::span<const KnownOperator> operators;
};

struct CoverageView {
  std::span<const OperatorUse> uses;
};

struct OutcomesView {
  std::span<const ModelOutcome> outcomes;
};

struct ErrorView {
  const Failure& failure;
};

void describeFields(FieldList<DumpView>& fields);
void describeFields(FieldList<CheckView>& fields);
void describeFields(FieldList<DiagnosisView>& fields);
void describeFields(FieldList<MemoryView>& fields);
void describeFields(FieldList<BuffersView>& fields);
void describeFields(FieldList<ExplanationView>& fields);
void describeFields(FieldList<Fit>& fields);
void describeFields(FieldList<Sweep>& fields);
void describeFields(FieldList<OperatorsView>& fields);
void describeFields(FieldList<CoverageView>& fields);
void describeFields(FieldList<OutcomesView>& fields);
void describeFields(FieldList<ErrorView>& fields);
void describeFields(FieldList<Failure>& fields);
void describeFields(FieldList<NodeInfo>& fields);

}  // namespace metatrace
