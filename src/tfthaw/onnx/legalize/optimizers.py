"""Which of ONNX Runtime's graph optimisers may run.

Several take a near miss for their pattern, and change results. So only those run that pay, and whose patterns
fuzz/rewrites covers. ONNX Runtime takes a list of those to leave out. tests/runtime/test_optimizers.py
names the allowed ones, and keeps this list complete.
"""

# These make integer kernels of int8 layers. They run only in such a function, whose error is measured.
FOR_INT8 = frozenset({"QDQSelectorActionTransformer", "NhwcTransformer"})

# The first two stand for all their rules.
_OTHERS = """
    Level1_RuleBasedTransformer Level2_RuleBasedTransformer AttentionFusion BiasDropoutFusion
    BiasSkipLayerNormFusion BiasSoftmaxFusion CommonSubexpressionElimination ConstantSharing
    DoubleQDQPairsRemover DynamicQuantizeMatMulFusion EmbedLayerNormFusion EnsureUniqueDQForNodeUnit
    FastGeluFusion FreeDimensionOverrideTransformer FuseFp16InitializerToFp32NodeTransformer
    GatherSliceToSplitFusion GatherToSliceFusion GeluFusionL1 GeluFusionL2 GroupQueryAttentionFusion
    GroupQueryAttentionPreNormFusion LayerNormFusionL1 LayerNormFusionL2 MatMulActivationFusion
    MatMulIntegerToFloatFusion MatMulNBitsFusion MatMulScaleFusion NhwcTransformer
    QDQFinalCleanupTransformer QDQPropagationTransformer QDQS8ToU8Transformer QDQSelectorActionTransformer
    ReshapeFusion SimplifiedLayerNormFusion SkipLayerNormFusion SliceConcatToSpaceToDepthFusion SwiGluFusion
    TransposeOptimizer TransposeOptimizer_CPUExecutionProvider WeightBiasQuantization WhereDummyDq
"""
LEFT_OUT = frozenset(_OTHERS.split())
