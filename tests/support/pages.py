"""What a reader sees of some HTML."""

import base64
import xml.etree.ElementTree as ET
from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.images, self.attributes = set(), "", [], set()
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)
        if tag == "img":
            source = dict(attrs)["src"].removeprefix("data:image/svg+xml;base64,")
            self.images.append(ET.fromstring(base64.b64decode(source)))

    def handle_endtag(self, tag):
        self.text += " " * (tag in ("td", "th"))

    def handle_data(self, data):
        self.text += data
