"""The kinds of token that Stanford CoreNLP 3.4.1 knows, as found by comparing with its output.

Rules read a caption's outline, in which one character stands for each large class of Unicode.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

FUSED_WORDS = "cannot|gonna|wanna|gotta|lemme|gimme"
TITLES = (
    "cf|dr|ft|lt|mr|ms|mt|ph|st|vs|wm|adj|adm|adv|ave|cie|col|cpl|det|drs|ens|gen|gov|hon|jos|maj|mme|mrs|pfc|pvt|rep|"
    "rev|sen|sfc|sgt|spc|ste|alex|asst|atty|brig|capt|cmdr|dept|elec|govs|insp|invt|mlle|msgr|natl|pres|prof|reps|sens|"
    "supt|assoc|attys|comdr|lieut|profs|supts|treas|messrs|m(?-i:[ft])g"
)
ABBREVIATIONS = (
    "al|co|ct|ga|jr|ky|md|mo|rd|rt|sq|sr|va|vt|ala|apr|aug|bhd|cos|dak|dec|esq|est|etc|ext|feb|fla|fri|inc|ind|jan|jul|"
    "jun|kan|ltd|mar|mon|neb|nev|nov|oct|plc|sep|seq|sys|tel|thu|tue|wed|wis|wyo|ariz|assn|bldg|blvd|bros|colo|conn|"
    r"corp|intl|kans|mich|minn|mont|okla|penn|sept|tenn|tues|univ|wisc|calif|thurs|bancorp|(?:ph|ed)\.d|"
    "pp?t(?-i:[ey])s?|(?-i:(?=[A-Z]))(?:az|la|pa|ark|del|ill|ore|tex|mass|miss|wash)"
)
_BEFORE_NUMBERS = "ca|nos?|op|pp|art|figs?|prop"
_SENTENCE_STARTS = (
    r"a|an|as|at|he|if|in|it|so|we|but|her|now|one|our|she|the|yet|you|here|last|many|more|once|some|such|that|then|"
    r"they|this|what|when|about|after|other|since|their|there|these|while|earlier|however|according|additionally|m[rs]\."
)
_FILE_TYPES = (
    "c|h|x|gz|pl|ps|py|bat|bmp|cgi|cpp|dll|doc|exe|gif|htm|jar|jpg|mov|mp3|pdf|php|png|ppt|sql|tar|txt|wav|xml|zip|"
    "docx|html|java|jpeg|class"
)

# Marks and symbols outside these lists, and so most emoji, are dropped.
_MARKS = (
    "[\u02c2-\u0379\u0384\u0385\u03f6\u0483-\u0487\u055a-\u055f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    "\u0615-\u061a\u064b-\u065e\u0670\u06d6-\u06ed\u06fd\u06fe\u070f-\u074c\u07a6-\u07b0\u07eb-\u07f3\u0900-\u0903"
    "\u093c-\u094e\u0951-\u0955\u0962\u0963\u0981-\u0983\u09bc-\u09c4\u09c7\u09c8\u09cb-\u09cd\u09d7\u09e2\u09e3"
    "\u0a01-\u0a03\u0a3c\u0a3e-\u0a4f\u0a81-\u0a83\u0abc-\u0acf\u0b82\u0bbe-\u0bc2\u0bc6-\u0bc8\u0bca-\u0bcd"
    "\u0c01-\u0c03\u0c3e-\u0c56\u0d3e-\u0d44\u0d46-\u0d48\u0e31-\u0e3a\u0e47-\u0e4e\u0eb1-\u0ebc\u0ec8-\u0ecd]"
)
_SYMBOLS = (
    "[\xa1\xa5-\xa9\xac\xae-\xb1\xb4\xb6-\xb8\xbf\xd7\xf7\u037e\u0387\u0589\u05be\u05c0\u05c3\u05c6\u05f3\u05f4"
    "\u0600-\u0603\u0606-\u060c\u0614\u061b\u061e\u061f\u066a\u066d\u06d4\u0700-\u070d\u07f6-\u07f8\u0964\u0965\u0e3f"
    "\u0e4f\u1fbd\u2016\u2017\u2020-\u2023\u2030-\u2038\u203b\u203e-\u2042\u2044\u207a-\u207e\u208a-\u208e\u20a4"
    "\u2100-\u214f\u2155-\u215e\u2190-\u2bff\u3001\u3002\u3012\u30fb\uff01-\uff65\uffe0\uffe1\uffe5\uffe6]"
)
_OWN_OUTLINE = "\u2044\u207a\u207b\u208a\u208b\u3001"


@lru_cache(maxsize=4096)
def outline(character: str) -> str:
    """Outside ASCII, é stands for any letter, ¨ for a combining mark, ① for a digit and § for a symbol."""
    if character.isascii() or character in _OWN_OUTLINE:
        return character
    if character > "\uffff" or character in "¨①":
        return "§" if character <= "\uffff" else "\ufffd"
    if character.isalpha():
        return "é"
    if character.isdecimal():
        return "①"
    return "¨" if re.match(_MARKS, character) else "§" if re.match(_SYMBOLS, character) else character


BRACKETS = dict(zip("()[]{}", ["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"], strict=True))
_SPELLINGS = {
    **BRACKETS,
    **dict(zip("¼½¾⅓⅔¢£", ["1/4", "1/2", "3/4", "1/3", "2/3", "cents", "#"], strict=True)),
    **dict.fromkeys("\x80¤₠€", "$"),
}
_QUOTES = str.maketrans(
    dict.fromkeys("\x91\u2018\u201b\u2039", "`")
    | dict.fromkeys("\x92\u2019\u203a", "'")
    | dict.fromkeys("\x93«“", "``")
    | dict.fromkeys('\x94»”"', "''")
)


def _unhyphenated(token: str) -> str:
    return token.replace("\xad", "") or "-"


def _straight_quotes(token: str) -> str:
    return token.replace("&apos;", "'").replace("&quot;", "''").translate(_QUOTES)


def _one_piece(token: str) -> str:
    return token.replace(" ", "\xa0")


def _named_brackets(token: str) -> str:
    return _one_piece(token).replace("(", "-lrb-").replace(")", "-rrb-")


def _plain_ampersands(token: str) -> str:
    return re.sub("(?i)&amp;", "&", token)


def _always(spelling: str) -> Callable[[str], str]:
    return lambda _: spelling


class Rule(NamedTuple):
    match: Callable[..., re.Match[str] | None]
    """Group 1 is the token. What must follow it counts towards the match's length, but is read again."""
    spell: Callable[[str], str]


def _rule(token: str, spell: Callable[[str], str] = str, *, before: str = "") -> Rule:
    return Rule(re.compile(f"({token})(?:{before})", re.DOTALL | re.ASCII).match, spell)


@cache
def rules() -> dict[str, Rule]:
    """The longest match wins, and among equals the first."""
    space = "[ \t\n\xa0\u2000-\u200a\u3000]"
    letter, digit, alnum = "[A-Za-zé]", "[0-9①]", "[A-Za-zé0-9①]"
    wide_letter = "(?:[A-Za-zé¨\xad]|&[aeiouAEIOU](?i:acute|grave|uml);)"
    wide_alnum = f"(?:{digit}|{wide_letter})"
    word = f"{wide_letter}{wide_alnum}*+(?:[.!?]{wide_letter}{wide_alnum}*+)*+"
    curly = "(?:[\x92\u2019]|(?i:&apos;))"
    apostrophe = f"(?:'|{curly})"
    any_apostrophe = f"(?:{apostrophe}|[`\x91\u2018\u201b])"
    clitic, negation = f"{apostrophe}(?i:[smd]|re|ve|ll)", f"[nN]{any_apostrophe}[tT]"
    part = f"(?:[dDoOlL]{any_apostrophe}{alnum})?{alnum}+"
    compound = f"{part}(?:[-_\u058a\u2010\u2011]{part})*"
    initials = r"[A-Za-z](?:\.[A-Za-z])+"
    dotted_compound = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*+(?:-(?:{initials}\.|[A-Za-z0-9\xad]+))+"
    acronym = rf"(?i:(?:canada|sino|korean|eu|japan|non)-u\.s|u\.s\.-u\.(?:k|s\.s\.r))|{initials}"
    company = "[A-Z]+(?:(?:(?i:&amp;)|[+&])[A-Z]+)+"
    slashed = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
    name = "[A-Za-z][A-Za-z0-9_:.-]*+"
    attribute = f""" ++{name}(?: *+= *+(?:"[^"\n]*+"|'[^'\n]*+'))?"""
    tag = f"<(?:[!?][A-Za-z-][^>\n]*+|{name}(?:{attribute})*+ *+/? *+|/{name} *+)>"
    unsafe = r' \t\n"<>|()'  # in an address
    url_end = f"[^{unsafe}.!?{{}},-]"
    path = f"/[^{unsafe}]+{url_end}"
    www = rf"(?i:www)\.(?:[^{unsafe}.!?{{}},]++\.)+[A-Za-z]{{2,4}}"
    host = rf"(?:[^{unsafe}`'.!?{{}},-_$]++\.)+(?i:com|net|org|edu)"
    mail = f"[^{unsafe}{{}}\xa0"
    eye, gap = "[-^x=~<>']", "[- \xa0]"
    return {
        "language": _rule(r"(?i:c\+\+|[cf]#)"),
        "fused word": _rule(f"(?=(?i:{FUSED_WORDS}))...", before="(?i:not|na|ta|me)"),
        "'tis": _rule("'[tT]", before="(?i:is|was)"),
        "tag": _rule(tag, _one_piece),
        "dash": _rule("(?i:&(?:md|mdash|ndash);)|[\x96\x97\u2013-\u2015]", _always("--")),
        "ampersand": _rule("(?i:&amp;)", _plain_ampersands),
        "entity": _rule("&(?i:ht|tl|ur|lr|qc|ql|qr|odq|cdq|#[0-9]+);"),
        "word before a clitic": _rule(word, _unhyphenated, before=clitic),
        "word before n't": _rule("[A-Za-z\xad]*[A-MO-Za-mo-z]\xad*", _unhyphenated, before=negation),
        "word": _rule(word, _unhyphenated),
        "clipped word": _rule(
            f"{apostrophe}(?i:n{apostrophe}?|em|till?|cause|[2-9]0s)|(?i:dunkin|somethin|ol|[ldj]){apostrophe}"
        ),
        "elision": _rule(f"[A-HJ-XZn]{any_apostrophe}{letter}{{2,}}|[oO]{any_apostrophe}[oO]"),
        "apostrophe after a vowel": _rule(f"{letter}+[aeiouyAEIOUY]{any_apostrophe}[aeiouA-Z]{letter}*"),
        "slang": _rule(r"(?i:cont'd\.?|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l)"),
        "cap'n": _rule(f"(?i:cap{apostrophe}n|c{apostrophe}est)"),
        "y'all": _rule(f"[yY]{apostrophe}", before=letter),
        "URL": _rule(f"(?i:https?)://[^{unsafe}{{}}]+{url_end}"),
        "www with a path": _rule(www + path),
        "www": _rule(www),
        "host": _rule(f"{host}(?:{path})?"),
        "e-mail": _rule(rf"(?:<|(?i:&lt;))?[A-Za-z0-9]{mail}]*@{mail}.]++(?:\.{mail}.]++)*+>?"),
        "handle or hashtag": _rule(f"@[A-Za-z_][A-Za-z0-9_]*|#{wide_letter}+"),
        "clitic": _rule(clitic, _straight_quotes, before="[^A-Za-z]"),
        "n't": _rule(negation, _straight_quotes, before="[^A-Za-z]"),
        "date": _rule(f"{digit}{{1,2}}[-/]{digit}{{1,2}}[-/]{digit}{{2,4}}"),
        "number": _rule(f"[-+]?(?:{digit}*+(?:[.:,\xad\u066b\u066c]{digit}+)+|{digit}+)", _unhyphenated),
        "raised or lowered number": _rule("[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)"),
        "fraction": _rule(rf"(?:{digit}{{1,4}}{gap})?{digit}{{1,4}}(?:\\?/|\u2044){digit}{{1,4}}", _one_piece),
        "treebank word": _rule("(?i:-[lr][rcs]b-|pro-|anti-|s&(?:amp;)?(?:p-500|ls))", _plain_ampersands),
        "slashed words": _rule(rf"{slashed}(?:\\?/{slashed}){{1,2}}"),
        "dollar": _rule(r"[A-Z]*\$"),
        "initial that ends a sentence": _rule(
            "[A-Za-z]", before=rf"\.{space}++(?:(?=[A-Z])(?i:{_SENTENCE_STARTS})|{tag}){space}"
        ),
        "abbreviation": _rule(rf"(?i:{ABBREVIATIONS})\.", before=".."),
        "title or initial": _rule(rf"(?:{acronym}|(?i:{TITLES}|[a-z]))\."),
        "acronym": _rule(acronym, before=space),
        "abbreviation before a number": _rule(rf"(?i:{_BEFORE_NUMBERS})\.", before=f"{space}?{digit}"),
        "year": _rule(f"{apostrophe}[0-9][0-9]", before=space),
        "file name": _rule(rf"{wide_alnum}++(?:\.{wide_alnum}++)*\.(?i:{_FILE_TYPES})", before=f"{space}|[.?!,]"),
        "word with a stray stop": _rule(rf"{word}\.", _unhyphenated, before="[,;:\u3001]"),
        "telephone number": _rule(
            rf"(?:\(\d{{2,3}}\)[ \xa0]?|\+{{0,2}}(?:\d{{2,4}}{gap})?\d{{2,4}}{gap})\d{{3,4}}{gap}?\d{{3,5}}",
            _named_brackets,
        ),
        "dotted telephone number": _rule(r"(?:\+{0,2}\d{2,4}\.)?\d{2,4}\.\d{3,4}\.\d{3,5}"),
        "double quote": _rule('"|(?i:&quot;)', _straight_quotes),
        "less than": _rule("(?i:&lt;)", _always("<")),
        "greater than": _rule("(?i:&gt;)", _always(">")),
        "smiley": _rule(r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", _named_brackets, before="[^A-Za-z0-9]"),
        "face": _rule(rf"{eye}_{eye}|\({eye}[_.]?{eye}\)|\([\^x=~<>']-[\^x=~<>'`]\)", _named_brackets),
        "long rule": _rule("-{5,}"),
        "hyphens": _rule("-+", _always("--")),
        "ellipsis": _rule(r"\.{3,5}|(?:\.[ \xa0]){2,4}\.|…", _always("...")),
        "run of signs": _rule(r"@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+|<<|>>"),
        "dotted compound with a stray stop": _rule(rf"{dotted_compound}\.", _unhyphenated, before="[,;:\u3001]"),
        "dotted compound": _rule(dotted_compound, _unhyphenated),
        "compound with a stray stop": _rule(rf"{compound}\.", before="[,;:\u3001]"),
        "compound": _rule(compound),
        "company with a stray stop": _rule(rf"{company}\.", _plain_ampersands, before="[,;:\u3001]"),
        "company": _rule(company, _plain_ampersands),
        "opening quote": _rule("'", _always("`"), before="[A-Za-z][^ \t\n\xa0]"),
        "clitic before letters": _rule(f"{clitic}|{negation}", _straight_quotes),
        "quotes": _rule("''|[`\x91-\x94«»\u2018-\u201f\u2039\u203a]{1,2}|'|(?i:&apos;)", _straight_quotes),
        "spaces": _rule("[ \t\xa0\u2000-\u200a\u3000]+|(?i:&nbsp;)", _always("")),
        "sign": _rule(f"[!-~§{_OWN_OUTLINE}{''.join(map(re.escape, _SPELLINGS))}]", lambda s: _SPELLINGS.get(s, s)),
        "anything else": _rule(".", _always("")),
    }
