//! The life of a session, and which code answers each message.

use crate::capabilities::Capabilities;
use crate::diagnostics::{self, Change};
use crate::transport::{Output, read_body};
use crate::workspace::{Document, Workspace, identity};
use crate::{completion, fixes, formatting, navigation};
use dreamc_driver::{Loader, Surveyed};
use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use lsp_types::notification::{
    DidChangeTextDocument, DidChangeWatchedFiles, DidCloseTextDocument, DidOpenTextDocument, Exit,
    Initialized, Notification as _,
};
use lsp_types::request::{
    ApplyWorkspaceEdit, CodeActionRequest, Completion, DocumentSymbolRequest, ExecuteCommand, Formatting,
    GotoDefinition, HoverRequest, Initialize, RegisterCapability, Request as _, Shutdown,
};
use lsp_types::{CodeActionKind, CompletionResponse, GotoDefinitionResponse};
use serde_json::{Value, from_value, json};
use std::io::{BufRead, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use url::Url;

/// Serves one editor until it says `exit` or its input ends. Gives whether it asked to shut down first.
/// `disk` reads the imports that are not open. It needs a large stack.
pub fn serve(
    mut input: impl BufRead,
    output: impl Write + Send + 'static,
    disk: &'static dyn Loader,
) -> bool {
    let output = Output::new(output);
    let mut server = Server {
        changes: diagnostics::start(output.clone()),
        output,
        stage: Stage::Starting,
        requests: 0,
        workspace: Workspace {
            documents: Default::default(),
            disk,
            client: Arc::new(Capabilities::of(&Value::Null)),
        },
        last_survey: None,
    };
    while let Some(body) = read_body(&mut input) {
        match server.decode(&body) {
            Some(Message::Notification(notification)) if notification.method == Exit::METHOD => break,
            Some(Message::Notification(notification)) if server.stage == Stage::Running => {
                // A notification cannot be refused, so a bad one is ignored.
                let _ = server.take_note(notification);
            }
            Some(Message::Request(request)) => server.respond(request),
            _ => {}
        }
    }
    server.stage == Stage::ShutDown
}

#[derive(PartialEq)]
enum Stage {
    Starting,
    Running,
    ShutDown,
}

type Answer = Result<Value, (ErrorCode, String)>;

struct Server {
    output: Output,
    changes: Sender<Change>,
    stage: Stage,
    /// How many the editor has been sent.
    requests: i32,
    workspace: Workspace,
    /// Until the next change: the survey of the document with this URI.
    last_survey: Option<(Url, Rc<Surveyed>)>,
}

impl Server {
    fn decode(&self, body: &[u8]) -> Option<Message> {
        let parsed = serde_json::from_slice(body);
        let value: Value = parsed
            .map_err(|error| self.output.refuse(&Value::Null, ErrorCode::ParseError, error.to_string()))
            .ok()?;
        let id = value.get("id").cloned().unwrap_or_default();
        let is_request = !id.is_null() && value.get("method").is_some();
        match from_value(value) {
            Ok(message) if is_request == matches!(message, Message::Request(_)) => Some(message),
            _ => {
                self.output.refuse(
                    &id,
                    ErrorCode::InvalidRequest,
                    "this is no request of the protocol".into(),
                );
                None
            }
        }
    }

    fn respond(&mut self, Request { id, method, params }: Request) {
        let answer =
            catch_unwind(AssertUnwindSafe(|| self.answer(&method, params))).unwrap_or_else(|panic| {
                Err((
                    ErrorCode::InternalError,
                    format!("a fault in dreamc: {}", dreamc_driver::panic_message(&*panic)),
                ))
            });
        self.output.send(match answer {
            Ok(result) => Response::new_ok(id, result),
            Err((code, reason)) => Response::new_err(id, code as i32, reason),
        });
    }

    fn answer(&mut self, method: &str, params: Value) -> Answer {
        match (&self.stage, method) {
            (Stage::Starting, Initialize::METHOD) => Ok(self.initialize(&params)),
            (Stage::Starting, _) => {
                Err((ErrorCode::ServerNotInitialized, "`initialize` must come first".into()))
            }
            (Stage::ShutDown, _) | (_, Initialize::METHOD) => {
                Err((ErrorCode::InvalidRequest, format!("it is too late for `{method}`")))
            }
            (_, Shutdown::METHOD) => {
                self.stage = Stage::ShutDown;
                Ok(Value::Null)
            }
            (_, HoverRequest::METHOD) => typed::<HoverRequest>(params, |params| {
                let at = params.text_document_position_params;
                let (document, surveyed) = self.survey(&at.text_document.uri)?;
                navigation::hover(&self.workspace.client, &surveyed, &document.text, at.position)
            }),
            (_, GotoDefinition::METHOD) => typed::<GotoDefinition>(params, |params| {
                let at = params.text_document_position_params;
                let (document, surveyed) = self.survey(&at.text_document.uri)?;
                let locations = navigation::definitions(&self.workspace, &document, &surveyed, at.position);
                (!locations.is_empty()).then_some(GotoDefinitionResponse::Array(locations))
            }),
            (_, DocumentSymbolRequest::METHOD) => typed::<DocumentSymbolRequest>(params, |params| {
                let (document, surveyed) = self.survey(&params.text_document.uri)?;
                Some(navigation::symbols(&self.workspace.client, &surveyed, &document))
            }),
            (_, Completion::METHOD) => typed::<Completion>(params, |params| {
                let at = params.text_document_position;
                let document = self.workspace.document(&at.text_document.uri)?;
                Some(CompletionResponse::Array(completion::complete(&self.workspace, document, at.position)))
            }),
            (_, Formatting::METHOD) => typed::<Formatting>(params, |params| {
                Some(formatting::edits(self.workspace.document(&params.text_document.uri)?))
            }),
            (_, CodeActionRequest::METHOD) => typed::<CodeActionRequest>(params, |params| {
                let (document, surveyed) = self.survey(&params.text_document.uri)?;
                Some(fixes::actions(&self.workspace.client, &document, &surveyed, &params))
            }),
            (_, ExecuteCommand::METHOD)
                if params["command"] == fixes::APPLY && self.workspace.client.applies_edits =>
            {
                self.ask(ApplyWorkspaceEdit::METHOD, json!({ "edit": params["arguments"][0] }));
                Ok(Value::Null)
            }
            _ => Err((ErrorCode::MethodNotFound, format!("`{method}` is not supported"))),
        }
    }

    fn initialize(&mut self, params: &Value) -> Value {
        self.stage = Stage::Running;
        let client = Arc::new(Capabilities::of(&params["capabilities"]));
        self.workspace.client = client.clone();
        let actions = match client.takes_actions {
            true => json!({ "codeActionKinds": [CodeActionKind::QUICKFIX] }),
            false => json!(client.applies_edits),
        };
        json!({
            "capabilities": {
                "positionEncoding": client.encoding.name(),
                "textDocumentSync": { "openClose": true, "change": lsp_types::TextDocumentSyncKind::FULL },
                "hoverProvider": true,
                "definitionProvider": true,
                "documentSymbolProvider": true,
                "completionProvider": { "triggerCharacters": [".", "@"] },
                "documentFormattingProvider": true,
                "codeActionProvider": actions,
                "executeCommandProvider": { "commands": Vec::from_iter((!client.takes_actions && client.applies_edits).then_some(fixes::APPLY)) },
            },
            "serverInfo": { "name": "dreamc", "version": env!("CARGO_PKG_VERSION") },
        })
    }

    /// Sends the editor a request, whose answer changes nothing.
    fn ask(&mut self, method: &str, params: Value) {
        self.output.send(Request::new(self.requests.into(), method.into(), params));
        self.requests += 1;
    }

    fn survey(&mut self, uri: &Url) -> Option<(Arc<Document>, Rc<Surveyed>)> {
        let document = self.workspace.document(uri)?.clone();
        self.last_survey.take_if(|(last, _)| last != uri);
        let fresh = || (uri.clone(), Rc::new(dreamc_driver::survey(document.input(), &self.workspace, None)));
        let surveyed = self.last_survey.get_or_insert_with(fresh).1.clone();
        Some((document, surveyed))
    }

    fn take_note(&mut self, Notification { method, params }: Notification) -> Option<()> {
        match method.as_str() {
            Initialized::METHOD if self.workspace.client.watches_files => {
                let options = json!({ "watchers": [{ "globPattern": "**/*.dream" }] });
                let watch = json!({ "id": "sources", "method": DidChangeWatchedFiles::METHOD, "registerOptions": options });
                self.ask(RegisterCapability::METHOD, json!({ "registrations": [watch] }));
            }
            DidOpenTextDocument::METHOD => {
                let opened = from_value::<lsp_types::DidOpenTextDocumentParams>(params).ok()?.text_document;
                self.store(Document::new(
                    opened.uri,
                    opened.version,
                    &opened.text,
                    self.workspace.client.encoding,
                ));
            }
            DidChangeTextDocument::METHOD => {
                let params: lsp_types::DidChangeTextDocumentParams = from_value(params).ok()?;
                let (version, old) =
                    (params.text_document.version, self.workspace.document(&params.text_document.uri)?);
                let (first, rest) = params.content_changes.split_first()?;
                self.store(
                    rest.iter().fold(old.changed(version, first), |document, change| {
                        document.changed(version, change)
                    }),
                );
            }
            DidCloseTextDocument::METHOD => {
                let closed = from_value::<lsp_types::DidCloseTextDocumentParams>(params).ok()?.text_document;
                let document = self.workspace.documents.remove(closed.uri.as_str())?;
                self.changed(document.identity.clone());
            }
            DidChangeWatchedFiles::METHOD => {
                let uris = params
                    .get("changes")?
                    .as_array()?
                    .iter()
                    .filter_map(|change| change.get("uri")?.as_str());
                let paths = uris.filter_map(|uri| Url::parse(uri).ok()?.to_file_path().ok());
                paths.for_each(|path| self.changed(identity(&path)));
            }
            _ => {}
        }
        Some(())
    }

    fn store(&mut self, document: Document) {
        let identity = document.identity.clone();
        self.workspace.documents.insert(document.uri.to_string(), Arc::new(document));
        self.changed(identity);
    }

    fn changed(&mut self, identity: String) {
        self.last_survey = None;
        let _ = self.changes.send(Change { workspace: self.workspace.clone(), identity });
    }
}

fn typed<R: lsp_types::request::Request>(
    params: Value,
    answer: impl FnOnce(R::Params) -> R::Result,
) -> Answer {
    let params = from_value(params).map_err(|error| (ErrorCode::InvalidParams, error.to_string()))?;
    serde_json::to_value(answer(params)).map_err(|error| (ErrorCode::InternalError, error.to_string()))
}
