// Sizes past 16, 31 and 32 bits.
#pragma once

namespace tw::test {

constexpr const char* kHugeProblems[] = {
    // Just over 2 GiB of input, and a layer that takes 7 GB of workspace elsewhere.
    "conv dtype=bf16 input=1x128x130x258x258 weight=64x128x3x3x3 layout=ndhwc",
    "conv dtype=f16 input=1x128x1760x1760 weight=16x128x3x3 pad=1",
    // The first one's gradients.
    ("conv dtype=bf16 input=1x128x130x258x258 weight=64x128x3x3x3 layout=ndhwc "
     "direction=data_gradient"),
    ("conv dtype=bf16 input=1x128x130x258x258 weight=64x128x3x3x3 layout=ndhwc "
     "direction=weight_gradient"),
    // Outputs just under 2³¹ bytes, just over 2³¹ elements, and just over 2³² elements.
    "conv dtype=f16 input=1x1x4095x4096 weight=64x1x1x3 pad=0x1",
    "matmul dtype=bf16 m=65537 n=32768 k=2",
    "conv dtype=bf16 input=1x1x8193x8192 weight=64x1x1x2 pad=0x0:1 layout=nhwc",
    // Offsets past 2³² elements in an input.
    "matmul dtype=f16 m=33 n=40 k=24 a_strides=134217729x1",
    "attention dtype=f16 q=3x20x1x16 k_strides=2147483649x16x0x1",
    "attention dtype=f16 q=65536x16x1x8",
    "attention dtype=f16 q=1x16x65536x8 causal",
    "attention dtype=f16 q=1x1024x1x512",
    "attention dtype=f16 q=2x498x8x32 bias",
    "conv dtype=bf16 input=1x512x9x22x40 weight=512x1x5x5x5 pad=2 groups=512",
};

}  // namespace tw::test
