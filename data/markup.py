"""The running text of a web page, an EPUB book, a Word document or Markdown."""

import html
import io
import posixpath
import re
import unicodedata
import zipfile
from urllib.parse import unquote
from xml.parsers.expat import ExpatError

import lxml.etree
import lxml.html
from inscriptis import Inscriptis
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.model.config import ParserConfig

from gpt_keras_common.text import check_size, decode_text

_NOT_TEXT = " | ".join(
    (
        # Menus, forms, pronunciation guides and what is never shown.
        "//nav | //*[@role='navigation'] | //select | //button | //rt | //rp",
        "//title | //noscript | //template | //*[@hidden] | //svg//desc | //svg//metadata",
        # Printed page numbers, and the marks that lead to notes: in EPUB, in Gutenberg's pages, in Word.
        "//*[@*[name()='epub:type' or name()='role'][contains(., 'pagebreak') or contains(., 'noteref')]]",
        "//span[@class='pagenum'] | //a[starts-with(@href, '#footnote-') or starts-with(@href, '#endnote-')]",
        # The same text over again, for a reader that cannot show its first form.
        "//*[name()='epub:case'][following-sibling::*] | //switch/*[position() > 1]",
        "//annotation | //annotation-xml",
    )
)
# The parser would drop what follows a page's end, and nest each paragraph in the last one's unclosed <font>.
_HARMFUL_TAGS = re.compile(r"</(?:body|html)\s*>|</?font\b[^<>]*>|</?(?:[biu]|em|strong|big|small)>", re.I)
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
_MARKDOWN_IMAGE = re.compile(
    r"!\[[^][\n]*\](?:\([^()\n]*\)|\[[^][\n]*\])|^\[[^][\n]+\]: *<?data:.*|<img [^<>]*>", re.MULTILINE
)
_MAX_WORD_XML_BYTES = 30 * 10**6  # It is read as one tree, of many times this size.
# As plain blocks these give a line each. Otherwise they would be drawn with bullets and padded columns.
_PLAIN_BLOCKS = ("table", "tr", "td", "th", "li", "dt", "dd", "section", "caption", "text")
_PARAGRAPHS = ("ul", "ol", "dl")


def without_embedded_images(markdown: str) -> str:
    """Editors save a picture inside the text, as thousands of letters of base64."""
    if not re.search(r"data:image/[\w+.-]+;base64,", markdown):
        return markdown
    return re.sub(r"\n{3,}", "\n\n", _MARKDOWN_IMAGE.sub("", markdown))


def page_text(markup: str, name: str, with_drawings: bool = False) -> str:
    """Paragraphs parted by blank lines. Line breaks and preformatted text stay as they are."""
    markup = _CDATA.sub(lambda section: html.escape(section[1]), _HARMFUL_TAGS.sub("", markup))
    page = lxml.etree.fromstring(markup.encode(), lxml.html.HTMLParser(encoding="utf-8", huge_tree=True))
    if page is None:
        return ""
    for element in page.xpath(_NOT_TEXT if with_drawings else f"{_NOT_TEXT} | //svg"):
        if element is not page:
            element.drop_tree()
    for element in list(page.iter(*_PLAIN_BLOCKS, *_PARAGRAPHS)):
        element.tag = "p" if element.tag in _PARAGRAPHS else "div"
    try:
        text = Inscriptis(page, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    except RecursionError as error:
        raise ValueError(f"{name} has hundreds of tags that are never closed; save it as text") from error
    text = text.replace("\xad", "").replace("\xa0", " ")  # Soft hyphens, and spaces that do not break.
    lines = [line.rstrip() for line in text.split("\n")]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip("\n")


def word_text(raw: bytes, name: str) -> str:
    import mammoth  # Slow to import, and seldom needed.

    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            parts = [member for member in archive.infolist() if member.filename.endswith((".xml", ".rels"))]
        check_size(sum(part.file_size for part in parts), name, _MAX_WORD_XML_BYTES)
        page = mammoth.convert_to_html(io.BytesIO(raw), convert_image=lambda image: []).value
    except (zipfile.BadZipFile, KeyError, OSError, ExpatError) as error:
        raise ValueError(f"{name} is damaged, locked, or no Word document ({error})") from error
    return page_text(page, name)


def epub_text(raw: bytes, name: str, max_bytes: int) -> str:
    """An EPUB is a .zip of web pages, with a list that gives their order."""
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            book = _Epub(archive, name, max_bytes)
            chapters = book.chapters()
            if set(chapters) & book.encrypted_files():
                raise ValueError(f"{name} is copy-protected, so its text cannot be read")
            texts = [
                page_text(decode_text(book.read(path), name), name, with_drawings=True) for path in chapters
            ]
    except (zipfile.BadZipFile, KeyError, IndexError, lxml.etree.XMLSyntaxError) as error:
        raise ValueError(f"{name} is damaged, or is no EPUB book ({error})") from error
    return "\n\n".join(text for text in texts if text)


class _Epub:
    def __init__(self, archive: zipfile.ZipFile, name: str, max_bytes: int) -> None:
        self._archive, self._name, self._max_bytes, self._bytes_read = archive, name, max_bytes, 0
        self._members = {_plain_path(_member_name(member)): member for member in archive.infolist()}

    def read(self, path: str) -> bytes:
        member = self._members[_plain_path(path)]
        self._bytes_read += member.file_size
        check_size(self._bytes_read, self._name, self._max_bytes)
        return self._archive.read(member)

    def chapters(self) -> list[str]:
        """The pages in reading order, each once. What is no page, such as a picture, may name a fallback."""
        package_path = self._xml("META-INF/container.xml").findall(".//{*}rootfile")[0].attrib["full-path"]
        package = self._xml(package_path)
        items = {item.get("id"): item for item in package.iterfind(".//{*}item")}
        pages = []
        for reference in package.iterfind(".//{*}itemref"):
            item, tried = items[reference.get("idref")], set()
            while item is not None and item not in tried:
                if re.search("html|svg", item.get("media-type", "html")):
                    pages.append(
                        posixpath.join(posixpath.dirname(package_path), unquote(item.attrib["href"]))
                    )
                    break
                tried.add(item)
                item = items.get(item.get("fallback", ""))
        return list(dict.fromkeys(map(_plain_path, pages)))

    def encrypted_files(self) -> set[str]:
        if "META-INF/encryption.xml" not in self._members:
            return set()
        references = self._xml("META-INF/encryption.xml").iterfind(".//{*}CipherReference")
        return {_plain_path(unquote(reference.get("URI", ""))) for reference in references}

    def _xml(self, path: str) -> lxml.etree._Element:
        return lxml.etree.fromstring(self.read(path), lxml.etree.XMLParser(resolve_entities=False))


def _member_name(member: zipfile.ZipInfo) -> str:
    """An EPUB's names are UTF-8, but `zipfile` takes them for cp437 unless a flag says so."""
    return (
        member.filename
        if member.flag_bits & 0x800
        else member.filename.encode("cp437").decode(errors="replace")
    )


def _plain_path(path: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(path))
