//! Splits a batch into statements with `sqlparser`. The forms that it lacks are put together from its pieces.

use sqlparser::ast::{ColumnDef, DataType, Expr, ObjectName, Statement, TableConstraint};
use sqlparser::dialect::MsSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::{Fault, Result, fault};

pub type Name = Vec<String>;

pub enum Command {
    Standard(Box<Statement>),
    CreateTable {
        name: Name,
        elements: Vec<Element>,
        scheme: Option<String>,
    },
    AlterTable {
        name: Name,
        change: Alteration,
    },
    InsertBulk(Name),
    /// A statement about the server, its users or a savepoint: each keyword in upper case, and each name or literal.
    Words(Vec<String>),
}

pub enum Element {
    /// Whether it is masked comes last.
    Column(ColumnDef, bool),
    Computed(String, Box<Expr>),
    Constraint(TableConstraint),
}

pub enum Alteration {
    Add(Vec<Element>),
    DropColumn(String),
    DropConstraint(String),
    AlterColumn(ColumnDef),
    SwitchTo(Name),
    Rebuild,
}

const WORDS: [&str; 10] = [
    "CREATE SECURITY POLICY",
    "ALTER SECURITY POLICY",
    "CREATE DATABASE",
    "ALTER DATABASE",
    "CREATE LOGIN",
    "CREATE USER",
    "CREATE PARTITION",
    "SAVE TRANSACTION",
    "GRANT",
    "RECONFIGURE",
];

impl From<ParserError> for Fault {
    fn from(error: ParserError) -> Self {
        fault(102, format!("Incorrect syntax: {error}"))
    }
}

/// Each statement with its text.
pub fn parse(batch: &str) -> Result<Vec<(Command, String)>> {
    let (mut parser, mut commands) = (Parser::new(&MsSqlDialect {}).try_with_sql(batch)?, Vec::new());
    loop {
        while parser.consume_token(&Token::SemiColon) {}
        if parser.peek_token().token == Token::EOF {
            return Ok(commands);
        }
        let start = parser.index();
        let command = command(&mut parser)?;
        if !is_at_end(&parser) {
            return Ok(parser.expected("a semicolon", parser.peek_token())?);
        }
        let is_ddl = matches!(command, Command::AlterTable { .. });
        let text = (start..parser.index()).filter(|_| is_ddl).map(|index| parser.token_at(index).to_string());
        commands.push((command, text.collect()));
    }
}

pub fn parts(name: &ObjectName) -> Name {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect()
}

/// A name that is given as a string.
pub fn name_in(text: &str) -> Result<Name> {
    name(&mut Parser::new(&MsSqlDialect {}).try_with_sql(text)?)
}

fn command(parser: &mut Parser) -> Result<Command> {
    if let Some(head) = WORDS.into_iter().find(|head| eat(parser, head)) {
        let mut words = vec![head.to_string()];
        while !is_at_end(parser) {
            words.push(match parser.next_token().token {
                Token::Word(word) => word.value,
                Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => text,
                other => other.to_string(),
            });
        }
        return Ok(Command::Words(words));
    }
    if eat(parser, "CREATE TABLE") {
        let (name, _, elements) = (name(parser)?, parser.expect_token(&Token::LParen)?, elements(parser)?);
        parser.expect_token(&Token::RParen)?;
        let scheme = if eat(parser, "ON") { Some(parser.parse_expr()?.to_string()) } else { None };
        return Ok(Command::CreateTable {
            name,
            elements,
            scheme: scheme.and_then(|call| Some(call.split_once('(')?.0.into())),
        });
    }
    if eat(parser, "ALTER TABLE") {
        let name = name(parser)?;
        let change = match ["ADD", "DROP COLUMN", "DROP CONSTRAINT", "ALTER COLUMN", "SWITCH TO", "REBUILD"]
            .into_iter()
            .find(|head| eat(parser, head))
        {
            Some("ADD") => Alteration::Add(elements(parser)?),
            Some("DROP COLUMN") => Alteration::DropColumn(parser.parse_identifier()?.value),
            Some("DROP CONSTRAINT") => Alteration::DropConstraint(parser.parse_identifier()?.value),
            Some("ALTER COLUMN") => Alteration::AlterColumn(parser.parse_column_def()?),
            Some("SWITCH TO") => Alteration::SwitchTo(self::name(parser)?),
            Some(_) => Alteration::Rebuild,
            None => parser.expected("a change", parser.peek_token())?,
        };
        return Ok(Command::AlterTable { name, change });
    }
    if eat(parser, "INSERT BULK") {
        return Ok((name(parser)?, parser.parse_columns()?)).map(|(name, _)| Command::InsertBulk(name));
    }
    Ok(Command::Standard(parser.parse_statement()?.into()))
}

fn elements(parser: &mut Parser) -> Result<Vec<Element>> {
    Ok(parser.parse_comma_separated(|parser| {
        if let Some(constraint) = parser.parse_optional_table_constraint()? {
            return Ok(Element::Constraint(constraint));
        }
        if parser.peek_nth_token(1).to_string().eq_ignore_ascii_case("AS") {
            let (name, _, formula) = (parser.parse_identifier()?.value, parser.next_token(), parser.parse_expr()?);
            eat(parser, "PERSISTED");
            return Ok(Element::Computed(name, formula.into()));
        }
        let column = parser.parse_column_def()?;
        if column.data_type == DataType::Unspecified {
            return parser.expected("a type", parser.peek_token());
        }
        let is_masked = eat(parser, "MASKED WITH ( FUNCTION = 'default()' )");
        Ok(Element::Column(column, is_masked))
    })?)
}

fn name(parser: &mut Parser) -> Result<Name> {
    Ok(parts(&parser.parse_object_name(false)?))
}

/// Takes these tokens if they come next.
fn eat(parser: &mut Parser, phrase: &str) -> bool {
    let comes = |(index, word): (usize, &str)| parser.peek_nth_token_ref(index).to_string().eq_ignore_ascii_case(word);
    let is_next = phrase.split(' ').enumerate().all(comes);
    phrase.split(' ').filter(|_| is_next).for_each(|_| parser.advance_token());
    is_next
}

fn is_at_end(parser: &Parser) -> bool {
    matches!(parser.peek_token_ref().token, Token::SemiColon | Token::EOF)
}
