# What a wheel holds besides the Python package: the library and the command, both inside it.
install(FILES $<TARGET_FILE:tilewave> DESTINATION tilewave
        RENAME $<IF:$<BOOL:${WIN32}>,tilewave.dll,libtilewave.so>)
if(TILEWAVE_BUILD_CLI)
  target_sources(tilewave PRIVATE src/wheel/lend_code.cpp)
  target_sources(tilewave_cli PRIVATE src/wheel/borrow_code.cpp)
  install(TARGETS tilewave_cli DESTINATION tilewave)
endif()
install(FILES python/_tilewave_autoload.py DESTINATION .)
