// RDNA 2 has no matrix instruction.
#pragma once

#define TW_MMA_16 Fma
#define TW_MMA_32 Fma
#define TW_CAPABILITIES tw_capabilities__fma
