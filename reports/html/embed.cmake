# Joins the files INPUTS into the C++ constant NAME, defined in OUTPUT. Run with `cmake -P`.

set(bytes "")
foreach(input IN LISTS INPUTS)
  file(READ "${input}" hex HEX)
  string(APPEND bytes "${hex}")
endforeach()
string(LENGTH "${bytes}" digits)
string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
file(WRITE "${OUTPUT}" "#include \"reports/html/page.hpp\"
const std::string_view ranksan::reports::${NAME}(\"${bytes}\", ${digits} / 2);
")
