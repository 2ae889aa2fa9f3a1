# The GPU targets, by family.

# gpu_family(TRAIT NAMES start... [GENERIC target] TARGETS target...)
# TRAIT is a file in src/gpu/kernels/mma. It serves each architecture whose name has one of these
# starts, and so does the generic target. `all` builds TARGETS and the generic one.
function(gpu_family trait)
  cmake_parse_arguments(PARSE_ARGV 1 family "" GENERIC "NAMES;TARGETS")
  list(JOIN family_NAMES " " served)
  list(TRANSFORM family_NAMES APPEND ".*")
  list(APPEND ${trait}_names ${family_NAMES} ${family_GENERIC})
  set(${trait}_names ${${trait}_names} PARENT_SCOPE)
  set(served_by_${family_GENERIC} ${served} PARENT_SCOPE)
  set(gpu_traits ${gpu_traits} ${trait} PARENT_SCOPE)
  set(all_gpu_targets ${all_gpu_targets} ${family_TARGETS} ${family_GENERIC} PARENT_SCOPE)
endfunction()

gpu_family(cdna NAMES gfx90a TARGETS gfx90a)
gpu_family(cdna NAMES gfx942 gfx950 GENERIC gfx9-4-generic TARGETS gfx942 gfx950)
gpu_family(rdna2 NAMES gfx103 GENERIC gfx10-3-generic
           TARGETS gfx1030 gfx1031 gfx1032 gfx1034 gfx1035 gfx1036)
gpu_family(rdna3 NAMES gfx110 gfx115 GENERIC gfx11-generic
           TARGETS gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153)
gpu_family(rdna4 NAMES gfx120 GENERIC gfx12-generic TARGETS gfx1200 gfx1201)
gpu_family(nvidia NAMES sm_8 sm_9 sm_1 TARGETS sm_80)

# The header of a target's trait, or nothing if it has none.
function(gpu_trait_header result target)
  set(${result} "" PARENT_SCOPE)
  foreach(trait IN LISTS gpu_traits)
    list(JOIN ${trait}_names "|" names)
    if(target MATCHES "^(${names})$")
      set(${result} gpu/kernels/mma/${trait}.h PARENT_SCOPE)
    endif()
  endforeach()
endfunction()
