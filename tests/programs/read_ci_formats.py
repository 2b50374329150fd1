"""Parses a file of Markdown or of JUnit's XML, and prints what a reader would see, as JSON."""

import json
import sys
from xml.etree import ElementTree

from markdown_it import MarkdownIt

if sys.argv[1].endswith(".xml"):
    suite = ElementTree.parse(sys.argv[1]).getroot()[0]
    cases = {
        case.get("name"): [[each.tag, each.get("message"), each.text] for each in case]
        for case in suite.iter("testcase")
    }
    print(json.dumps({"suite": suite.attrib, "cases": cases}))
else:
    with open(sys.argv[1], encoding="utf-8") as file:
        blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(file.read())
    tokens = [token for block in blocks for token in block.children or [block]]
    print(json.dumps([[token.type, token.content] for token in tokens]))
