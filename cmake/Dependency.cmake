include(FetchContent)

# Uses the installed package if there is one, and otherwise fetches a pinned release.
macro(tilewave_dependency package target repository tag)
  find_package(${package} QUIET)
  if(NOT TARGET ${target})
    FetchContent_Declare(${package} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()
