#pragma once

#include "interpreter.h"
#include "metatrace/ops/region_call.h"

namespace metatrace {

/// The interpreter, as the operator of one node with subgraphs sees it.
class NodeCall final : public RegionCall {
public:
  NodeCall(Interpreter& interpreter, const Node& node);
  NodeCall(const NodeCall&) = delete;
  NodeCall& operator=(const NodeCall&) = delete;
  ~NodeCall() override;

  std::vector<Inferred> run();

  Inferred operand(const Arg& arg) override { return interpreter_.operand(arg); }
  Arg known(const Arg& arg) override { return interpreter_.known(arg); }

  std::vector<Inferred> runBlock(BlockId block, std::span<const Inferred> operands) override;
  bool suppose(SymBool premise, std::string_view subject, const std::function<bool()>& action) override;
  void rewind() override { interpreter_.rewind(node_, bindings_); }
  Dims sizesIn(BlockId block) const override;
  std::vector<BlockRun> runsIn(BlockId block) const override;
  bool wasChanged(const MetaTensor& tensor) const override;
  int loopDepth() const override { return interpreter_.loopDepth(); }
  size_t loopSteps() const override { return interpreter_.loopSteps(); }

  const Rule* callee() const override { return node_.callee; }
  std::vector<Result> applyCallee(std::span<const Arg> args) override;

  Inferred unknownResult(std::string_view reason) override { return interpreter_.unknownResult(node_, reason); }
  std::string whyUnknown(const Inferred& value) const override { return inference_.whyUnknown(value); }
  size_t fallBacks() const override { return interpreter_.fallBacks(); }
  void forgetElements() override { interpreter_.forgetElements(node_); }
  void warn(std::string_view text) override;

private:
  BlockRun& runOf(BlockId block) override { return inference_.blocks.at(block); }
  bool isLoop() const { return rule().region.kind == Region::Kind::Loop; }
  /// The blocks inside it, at any depth, after the block itself.
  std::vector<BlockId> blocksFrom(BlockId block) const;

  Interpreter& interpreter_;
  Inference& inference_;
  const Graph& graph_;
  const Node& node_;
  size_t bindings_;
};

}  // namespace metatrace
