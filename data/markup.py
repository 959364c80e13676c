"""The running text of a web page or an EPUB book."""

import io
import posixpath
import re
import zipfile
from urllib.parse import unquote

import lxml.etree
import lxml.html
from inscriptis import Inscriptis
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.model.config import ParserConfig

from gpt_keras_common.text import check_size, decode_text

# Menus, forms, pronunciation guides and printed page numbers are no part of the text.
_NOT_TEXT = (
    "//nav | //noscript | //template | //svg | //select | //button | //rt | //rp | //*[@hidden]"
    " | //*[@role='navigation'] | //span[@class='pagenum']"
)
# As plain blocks these give a line each. Otherwise they would be drawn with bullets and padded columns.
_PLAIN_BLOCKS = ("table", "tr", "td", "th", "li", "dt", "dd", "section", "caption")
_PARAGRAPHS = ("ul", "ol", "dl")


def page_text(html: str) -> str:
    """Paragraphs parted by blank lines. Line breaks and preformatted text stay as they are."""
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    page = lxml.etree.fromstring(html.encode(), parser)
    if page is None:
        return ""
    for element in page.xpath(_NOT_TEXT):
        if element is not page:
            element.drop_tree()
    for element in list(page.iter(*_PLAIN_BLOCKS, *_PARAGRAPHS)):
        element.tag = "p" if element.tag in _PARAGRAPHS else "div"
    text = Inscriptis(page, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    text = text.replace("\xad", "").replace("\xa0", " ")  # Soft hyphens, and spaces that do not break.
    lines = [line.rstrip() for line in text.split("\n")]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip("\n")


def epub_text(raw: bytes, name: str, max_bytes: int) -> str:
    """An EPUB is a .zip of web pages, with a list that gives their order."""
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            chapters = _chapters(archive, name, max_bytes)
            check_size(sum(archive.getinfo(chapter).file_size for chapter in chapters), name, max_bytes)
            if set(chapters) & _encrypted_files(archive, name, max_bytes):
                raise ValueError(f"{name} is copy-protected, so its text cannot be read")
            texts = [page_text(decode_text(archive.read(chapter), name)) for chapter in chapters]
    except (zipfile.BadZipFile, KeyError, IndexError, lxml.etree.XMLSyntaxError) as error:
        raise ValueError(f"{name} is damaged, or is no EPUB book ({error})") from error
    return "\n\n".join(text for text in texts if text)


def _chapters(archive: zipfile.ZipFile, name: str, max_bytes: int) -> list[str]:
    """The pages in reading order, without the table of contents."""
    container = _read_xml(archive, "META-INF/container.xml", name, max_bytes)
    package_path = container.findall(".//{*}rootfile")[0].attrib["full-path"]
    package = _read_xml(archive, package_path, name, max_bytes)
    items = {item.get("id"): item for item in package.iterfind(".//{*}item")}
    ordered = [items[reference.get("idref")] for reference in package.iterfind(".//{*}itemref")]
    return [
        posixpath.normpath(posixpath.join(posixpath.dirname(package_path), unquote(item.attrib["href"])))
        for item in ordered
        if "html" in item.get("media-type", "html") and "nav" not in item.get("properties", "").split()
    ]


def _encrypted_files(archive: zipfile.ZipFile, name: str, max_bytes: int) -> set[str]:
    if "META-INF/encryption.xml" not in archive.namelist():
        return set()
    listing = _read_xml(archive, "META-INF/encryption.xml", name, max_bytes)
    return {unquote(reference.get("URI", "")) for reference in listing.iterfind(".//{*}CipherReference")}


def _read_xml(archive: zipfile.ZipFile, member: str, name: str, max_bytes: int) -> lxml.etree._Element:
    check_size(archive.getinfo(member).file_size, name, max_bytes)
    return lxml.etree.fromstring(archive.read(member), lxml.etree.XMLParser(resolve_entities=False))
