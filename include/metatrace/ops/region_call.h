#pragma once

#include "metatrace/ops/block_run.h"
#include "metatrace/ops/rule_table.h"

namespace metatrace {

/// What an operator with subgraphs sees of one node. Its arguments are as the graph has them, with references to values
/// and to blocks, since an operand may be unknown and the results known all the same.
/// The function throws ShapeError if eager would refuse the call, and Unsupported if no result can be known.
class RegionCall {
public:
  RegionCall(const RegionCall&) = delete;
  RegionCall& operator=(const RegionCall&) = delete;

  const Rule& rule() const { return rule_; }
  ShapeEnv& env() const { return env_; }

  // Arguments.

  /// In the schema's order.
  std::span<const Arg> args() const { return args_; }
  const Arg& arg(size_t position) const { return args_[position]; }
  /// Throws InputError if the schema has no such parameter.
  const Arg& arg(std::string_view name) const;
  /// The results that the graph takes. One that has no name is None.
  std::span<const Arg> outputs() const { return outputs_; }

  /// For a reference to a value, or a literal number or None.
  virtual Inferred operand(const Arg& arg) = 0;
  std::vector<Inferred> operands(std::span<const Arg> args);
  /// An argument as an ordinary rule would see it, until a block runs. If a value in it is not known, this throws, and
  /// the node's results are unknown for that value's reason.
  virtual Arg known(const Arg& arg) = 0;

  // Blocks.

  /// Propagates a block under this thread's modes, and returns its outputs. Throws InputError if the number of operands
  /// is wrong.
  virtual std::vector<Inferred> runBlock(BlockId block, std::span<const Inferred> operands) = 0;
  /// For `Region::Kind::Once`.
  std::vector<Inferred> runBody();
  /// Runs `action` while supposing the premise. If it returns true, what it required is kept as `not premise or guard`.
  /// Returns false if the premise cannot hold, or if a node fails under it, which makes `not premise` a guard.
  virtual bool suppose(SymBool premise, std::string_view subject, const std::function<bool()>& action) = 0;
  /// Forgets the runs of the node's blocks so far, to run them afresh.
  virtual void rewind() = 0;

  /// After a branch's last run: when it is taken. Without this it counts as always taken, for an upper bound.
  void noteCondition(BlockId block, SymBool condition);
  /// After the last run of a loop's body or a fused one: how many times it runs. Without this, that is not known.
  void noteCount(BlockId block, std::optional<SymInt> count, bool isUpperBound = false);
  /// See `BlockRun::isUneven`.
  void noteUneven(BlockId block) { runOf(block).isUneven = true; }

  /// Whether the formula holds an unbacked symbol that was made during this call. In a loop it is one iteration's.
  bool isLocal(const SymScalar& formula) const;
  /// The sizes of the tensors in a block and in those inside it, as last run. A -1 ends each value's.
  virtual Dims sizesIn(BlockId block) const = 0;
  /// The runs of the blocks inside a block, at any depth.
  virtual std::vector<BlockRun> runsIn(BlockId block) const = 0;
  /// Whether an operator has changed this tensor's sizes or strides in place.
  virtual bool wasChanged(const MetaTensor& tensor) const = 0;
  /// How many loops are running, with this one.
  virtual int loopDepth() const = 0;
  /// How many nodes have run in all the graph's loops.
  virtual size_t loopSteps() const = 0;

  // The wrapped operator, for `Region::Kind::Call`.

  /// Null if it has no rule.
  virtual const Rule* callee() const = 0;
  /// Applies its rule, and keeps the call for the analyses. `args` are in its schema's order.
  virtual std::vector<Result> applyCallee(std::span<const Arg> args) = 0;

  // What is not known.

  /// For one result of a node whose others are known. The frontend's record stands in for it, if there is one.
  virtual Inferred unknownResult(std::string_view reason) = 0;
  virtual std::string whyUnknown(const Inferred& value) const = 0;
  /// How many times a node was not inferred, so far.
  virtual size_t fallBacks() const = 0;
  /// Says that any operand may have been written to.
  virtual void forgetElements() = 0;
  /// Adds "inside NODE, `text`" to the warnings, once.
  virtual void warn(std::string_view text) = 0;

protected:
  RegionCall(const Rule& rule, ShapeEnv& env, std::span<const Arg> args, std::span<const Arg> outputs)
      : rule_(rule), env_(env), args_(args), outputs_(outputs), firstLocalSymbol_(env.symbols().size()) {}
  virtual ~RegionCall() = default;

  virtual BlockRun& runOf(BlockId block) = 0;
  /// What is known of a block that has just run, before the function notes more.
  BlockRun plainRun() const;

private:
  const Rule& rule_;
  ShapeEnv& env_;
  std::span<const Arg> args_, outputs_;
  size_t firstLocalSymbol_;
};

}  // namespace metatrace
