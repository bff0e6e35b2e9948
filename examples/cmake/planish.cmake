# planish_add_model(NAME MODEL [FLAGS...]) makes a static library NAME, with the header NAME.h, from a model's file.
# FLAGS go to `planish compile`. With `--target c` among them, the C compiler builds the library, as a microcontroller needs.
find_program(PLANISH planish REQUIRED)

function(planish_add_model name model)
  cmake_path(ABSOLUTE_PATH model)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/planish-${name})
  if(";${ARGN};" MATCHES ";--target[;=]c;")
    set(code ${folder}/${name}.c)
  else()
    set(code ${folder}/${name}.o)
  endif()
  add_custom_command(
    OUTPUT ${code} ${folder}/${name}.h
    COMMAND ${PLANISH} compile ${model} -o ${code} --name ${name} ${ARGN}
    DEPENDS ${model} ${PLANISH}
    VERBATIM)
  add_library(${name} STATIC ${code} ${folder}/${name}.h)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} PUBLIC ${folder})
endfunction()
