#include <array>

#include <encore/core/internal/portable.h>
#include <encore/nn/io/tables/manifest.h>
#include <encore/tests/support/support.h>

namespace encore::io {
namespace {

/// The rows as `line:path=text`, joined by spaces.
std::string rows_of(const std::string& name, std::string_view content,
                    const std::map<std::string, std::string>& columns = {},
                    const std::string& encoding = {}) {
  const test::TemporaryFolder folder;
  std::string text;
  for (const SpeechRow& row :
       read_speech_manifest(folder.write(name, content), columns, encoding)) {
    text += message(text.empty() ? "" : " ", row.line, ':', row.path, '=', row.text.value_or("?"));
  }
  return text;
}

TEST_CASE("AU4 marks, line ends and blank lines leave the rows unchanged") {
  const std::vector<std::array<std::string, 4>> files = {
      {"m.csv", "path,text", "a,one", "b,two"},
      {"m.tsv", "path\ttext", "a\tone", "b\ttwo"},
      {"m.jsonl", "", R"({"path": "a", "text": "one"})", R"({"path": "b", "text": "two"})"}};
  for (const auto& [name, header, first, second] : files) {
    for (const char* mark : {"", "\xEF\xBB\xBF"}) {
      for (const char* end : {"\n", "\r\n", "\r"}) {
        const std::string start = message(mark, header, end, first, end);
        CHECK(rows_of(name, start + second) == "2:a=one 3:b=two");
        CHECK(rows_of(name, message(start, end, " ", end, second, end, end)) == "2:a=one 5:b=two");
      }
    }
  }
  CHECK_ERROR(rows_of("m.jsonl", "{\"path\": \"a\"}\n\n{\"path\": \n"), "m.jsonl, line 3 is not");
}

TEST_CASE("AU5 words stay words") {
  const std::string expected = "2:a=null 3:b=NA 4:c=007";
  CHECK(rows_of("m.csv", "path,text\na,null\nb,NA\nc,007\n") == expected);
  CHECK(rows_of("m.tsv", "path\ttext\na\tnull\nb\tNA\nc\t007\n") == expected);
  CHECK(rows_of("m.jsonl", R"(
      {"path": "a", "text": "null"}
      {"path": "b", "text": "NA"}
      {"path": "c", "text": "007"})") == expected);
}

TEST_CASE("columns are found by any of their names, or by the name given") {
  CHECK(rows_of("m.csv", "id, Sentence ,Audio Filepath\n1,one,a\n") == "2:a=one");
  CHECK(rows_of("m.csv", "file,path\nno,a b;c\n") == "2:a b;c=?");
  CHECK(rows_of("m.csv", "path,text,review\na,no,yes\n", {{"text", "review"}}) == "2:a=yes");
  CHECK(rows_of("m.json", "{\"audio\": \"a\", \"text\": null}\n{\"file\": \"b\", \"text\": 7}") ==
        "1:a=? 2:b=7");
  CHECK_ERROR(rows_of("m.csv", "path\na\n", {{"text", "review"}}), "no column is named \"review\"");
  CHECK_ERROR(rows_of("m.csv", "path\na\n", {{"txet", "x"}}), "one of \"path\", \"text\"");
  CHECK_ERROR(rows_of("m.csv", "clip,text\na,one\n"), R"(`columns["path"] = "NAME"`)");
  CHECK_ERROR(rows_of("m.csv", "path,text,Text\na,b,c\n"), "two columns are named \"text\"");
}

TEST_CASE("quotes follow each format's habits") {
  CHECK(rows_of("m.csv", "\"path\",\"text\"\na,\"x, \"\"y\"\"\nz\"\nb, \"\"\nc,5\" disk\n") ==
        "2:a=x, \"y\"\nz 4:b= 5:c=5\" disk");
  CHECK(rows_of("m.tsv", "path\ttext\na\t\"Hi,\" he said\nb\t\"open\nc\tshut\"\n") ==
        "2:a=\"Hi,\" he said 3:b=\"open 4:c=shut\"");
  CHECK(rows_of("m.tsv", "path\ttext\na\t\"say \"\"x\"\"\ny\"\n") == "2:a=say \"x\"\ny");
  CHECK_ERROR(rows_of("m.csv", "path,text\na,ok\nb,\"open\nc,x\n"), "line 3: a field starts");
}

TEST_CASE("one bare quote shows that a TSV quotes nothing") {
  const std::string quoted = "path\ttext\na\t\"Go.\"\nb\t\"\"\"Hi\"\" to all\"\n";
  CHECK(rows_of("m.tsv", quoted) == "2:a=Go. 3:b=\"Hi\" to all");
  CHECK(rows_of("m.tsv", quoted + "c\tsay \"x\"\n") ==
        "2:a=\"Go.\" 3:b=\"Hi\" to all 4:c=say \"x\"");
  CHECK(rows_of("m.txt", "path|text\na|\"Go,\" he said\n") == "2:a=\"Go,\" he said");
  CHECK_ERROR(rows_of("m.tsv", "\"path\"\t\"text\"\n\"a\"\t\"R's \\\"x\\\"\"\n"),
              "line 2: a field");
}

TEST_CASE("in a TSV, quotes span lines only where the lines are not rows") {
  CHECK(rows_of("m.tsv", "path\ttext\na\t\"x\nb\ty\"\n") == "2:a=\"x 3:b=y\"");
  CHECK(rows_of("m.tsv", "text\tpath\nx\t\"a\ny\"\tb\n") == "2:\"a=x 3:b=y\"");
  CHECK(rows_of("m.tsv", "path\ttext\tn\na\t\"x\ny\"\t1\n") == "2:a=x\ny");
  CHECK(rows_of("m.tsv", "path\ttext\na\t\"x\ty\nz\"\n") == "2:a=x\ty\nz");
  CHECK(rows_of("m.tsv", "path\n\"a\nb\"\n") == "2:a\nb=?");
  CHECK(rows_of("m.tsv", "path\n\"a\nb\"\nc\"\n") == "2:\"a=? 3:b\"=? 4:c\"=?");
}

TEST_CASE("the header is found under titles, and whatever its other names hold") {
  CHECK(rows_of("m.csv", "Audio\n\nid;audio\n1;a\n") == "4:a=?");
  CHECK(rows_of("m.csv", "\"My clips\nof May\"\nid,\"length\n(s)\",path\n1,2,a\n") == "5:a=?");
  CHECK(rows_of("m.csv", "AUDIO\u00A0FILEPATH,Text\u00A0\na,x\n") == "2:a=x");
  CHECK(rows_of("m.csv", "sep=;\r\npath\r\na, b\r\n") == "3:a, b=?");
}

TEST_CASE("RW5: a last row that could be one of totals is still a row") {
  const test::Warnings warnings;
  CHECK(rows_of("m.csv", "path,text\na,x\naverage,1\n") == "2:a=x 3:average=1");
  CHECK(test::Warnings::all().size() == 1);
}

TEST_CASE("a row of totals is an error, and a short row a warning") {
  CHECK_ERROR(rows_of("m.csv", "path,text,s\na,x,1\nTOTAL:,,\"1,5\"\n,,\n"), "line 3 looks like");
  CHECK(rows_of("m.csv", "path,text\na,x\ntotal,y\n") == "2:a=x 3:total=y");
  CHECK(rows_of("m.csv", "path,text\ntotal,1\na,x\n") == "2:total=1 3:a=x");
  const test::Warnings warnings;
  CHECK(rows_of("m.csv", "path,text,s\na,x,1\nb,y\n") == "2:a=x 3:b=y");
  REQUIRE(test::Warnings::all().size() == 1);
  CHECK(test::Warnings::all()[0].find("m.csv, line 3: the row has fewer") != std::string::npos);
}

TEST_CASE("RW2: a row's times name a segment") {
  const test::TemporaryFolder folder;
  const auto row_of = [&](const std::string& times) {
    return read_speech_manifest(folder.write("m.json", R"({"audio_filepath": "a", )" + times + "}"))
        .at(0);
  };
  const auto segment_of = [&](const std::string& times) {
    const AudioClip clip = row_of(times).clip();
    return message(clip.offset, "+", clip.duration ? to_string(*clip.duration) : "rest");
  };
  CHECK(segment_of(R"("offset": 1.5, "duration": 2)") == "1.5+2");
  CHECK(segment_of(R"("offset": null, "duration": 2)") == "0+2");
  CHECK(segment_of(R"("offset": 1.5, "duration": 0)") == "1.5+rest");
  CHECK(segment_of(R"("start": "1:01:02.5", "end": "3663,75")") == "3662.5+1.25");
  CHECK(segment_of(R"("start": 2, "end": -1)") == "2+rest");
  CHECK_ERROR(row_of(R"("offset": -1)"), "line 1: the offset -1 is negative");
  CHECK_ERROR(row_of(R"("start": 2, "end": 2)"), "not after its start");
  CHECK_ERROR(row_of(R"("start": 2, "end": 3, "duration": 9)"), "the duration 9 is not");
  for (const char* time : {"3 s", "nan", "1:", "1,2.5"})
    CHECK_ERROR(row_of(message(R"("duration": ")", time, '"')), "is not a time");
  CHECK_ERROR(row_of(R"("offset": 1)").file(), "read `clip()`");
}

TEST_CASE("NeMo's manifests are read") {
  const std::string row =
      R"({"audio_filepath": "a", "duration": 1.5, "text": "\u00e9", "offset": )";
  CHECK(rows_of("m.json", row + "0.0}\n" + row + "null}") == "1:a=é 2:a=é");
  CHECK_ERROR(rows_of("m.json", "{\n  \"path\": \"a\"\n}\n"), "one JSON object a line");
}

TEST_CASE("a manifest may have a million rows") {
#ifdef ENCORE_ASAN
  constexpr int64_t count = 50'000;
#else
  constexpr int64_t count = 1'000'000;
#endif
  const std::vector<std::array<std::string, 3>> files = {
      {"m.csv", "path,text\n", "a,\"x, y\"\n"},
      {"m.tsv", "path\ttext\n", "a\t\"x, y\"\n"},
      {"m.jsonl", "\n", "{\"path\":\"a\",\"text\":\"x, y\"}\n"}};
  const test::TemporaryFolder folder;
  for (auto [name, content, row] : files) {
    for (int64_t i = 0; i < count; ++i) content += row;
    const std::vector<SpeechRow> rows = read_speech_manifest(folder.write(name, content));
    REQUIRE(std::ssize(rows) == count);
    CHECK(rows.back().line == count + 1);
    CHECK(rows.back().text == "x, y");
  }
}

TEST_CASE("tables are read as spreadsheets save them") {
  CHECK(rows_of("m.csv", "sep=;\nAudio\n;;\npath;text;\na;x, y;\n;;\n") == "5:a=x, y");
  CHECK(rows_of("m.txt", "path|text\na|one\npath|text\nb|two\n") == "2:a=one 4:b=two");
  CHECK(rows_of("m.csv", "file\nfile\n") == "2:file=?");
}

TEST_CASE("a byte-order mark names a table's encoding, and otherwise the caller does") {
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char c : std::string_view("path\ttext\r\na\t\xE9")) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  std::string wide = "\xFF\xFE" + std::string(2, '\0');
  for (const char c : std::string_view("path\ttext\r\na\t\xE9")) wide += {c, '\0', '\0', '\0'};
  for (const std::string& text : {little, big, wide, std::string("\uFEFFpath,text\na,é")}) {
    CHECK(rows_of("m.csv", text) == "2:a=é");
    CHECK(rows_of("m.csv", text, {}, "windows-1251") == "2:a=é");
  }
  for (const std::string& text : {little, big}) CHECK(rows_of("m.csv", text.substr(2)) == "2:a=é");
  CHECK(rows_of("m.csv", little.substr(2), {}, "utf-16le") == "2:a=é");
  CHECK_ERROR(rows_of("m.csv", little + "x"), "line 2 is not UTF-16");

  const std::string bytes = "path,text\na,\xE9\x92";
  const test::Warnings warnings;
  CHECK(rows_of("m.csv", bytes) == "2:a=é’");
  REQUIRE(test::Warnings::all().size() == 1);
  CHECK(test::Warnings::all()[0].find("name its encoding") != std::string::npos);
  CHECK(rows_of("m.csv", bytes, {}, "windows-1252") == "2:a=é’");
  CHECK(rows_of("m.csv", bytes, {}, "windows-1251") == "2:a=й’");
  CHECK(rows_of("m.csv", "path,text\na,\xEA", {}, "windows-1258") == "2:a=ê");
  CHECK(rows_of("m.csv", "path,text\na," + std::string(20'000, '\x80'), {}, "cp1252").size() ==
        60'004);
  CHECK(test::Warnings::all().size() == 1);
  CHECK_ERROR(rows_of("m.csv", bytes, {}, "utf-8"), "line 2 is not utf-8");
  CHECK_ERROR(rows_of("m.csv", bytes, {}, "ascii"), "line 2 is not ascii");
  CHECK_ERROR(rows_of("m.csv", bytes, {}, "runes"), "`iconv -l`");
}

TEST_CASE("a table that would be misread is an error that names the line") {
  CHECK_ERROR(rows_of("m.csv", "path,text\na,x, y\n"), "line 2 has 3 fields");
  CHECK_ERROR(rows_of("m.csv", "path,text\na\n"), "line 2 has 1 fields");
  CHECK_ERROR(rows_of("m.csv", "path,text\n,x\n"), "line 2: the path is empty");
  CHECK_ERROR(rows_of("m.csv", "path,text\na,é\nb,\xE9\n"), "line 3 is not UTF-8");
  CHECK_ERROR(rows_of("m.jsonl", R"({"audio": {"path": "a"}})"), "line 1: \"audio\" must be");
  CHECK_ERROR(rows_of("m.json", R"([{"path": "a"}])"), "one object a line");
  CHECK_ERROR(rows_of("m.xlsx", std::string("PK\3\4\0\0", 6)), "m.xlsx is not a text file");
  CHECK_ERROR(rows_of("m.csv", "path,text\n"), "m.csv has no rows");
  CHECK_ERROR(rows_of("m.csv", ""), "m.csv has no rows");
}

TEST_CASE("clips are looked for beside the manifest, then in clips/") {
  const test::TemporaryFolder folder;
  for (const char* name : {"set/a", "set/clips/a", "set/clips/b", "set/sub/c", "d"}) {
    folder.write(name, "");
  }
  const auto rows = read_speech_manifest(
      folder.write("set/m.csv", message("path\na\nb\nsub\\c\n", (folder / "d").string(), "\ne\n")));
  REQUIRE(rows.size() == 5);
  CHECK(rows[0].file() == folder / "set/a");
  CHECK(rows[1].file() == folder / "set/clips/b");
  CHECK(rows[2].file() == folder / "set/sub/c");
  CHECK(rows[2].path == "sub\\c");
  CHECK(rows[3].file() == folder / "d");
  CHECK(rows[4].file() == folder / "set/e");
}

}  // namespace
}  // namespace encore::io
