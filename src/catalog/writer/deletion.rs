//! Deleting queues, exchanges and bindings, with all that goes along. What returns false has used
//! up its slice.

use std::sync::Arc;

use super::edit::{Cursor, Edit};
use super::held::Fact;
use crate::amqp::{Fault, ReplyCode};
use crate::catalog::{
    BindingDef, Change, Definition, Endpoint, ExchangeDef, check_exchange_may_be_deleted,
};
use crate::ids::QueueId;

impl Edit<'_> {
    pub(super) fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<bool, Fault> {
        check_exchange_may_be_deleted(name, &self.vhost)?;
        self.remove_exchange(name, if_unused)
    }

    pub(super) fn remove_exchange(&mut self, name: &str, if_unused: bool) -> Result<bool, Fault> {
        let Some(exchange) = self.exchange(name) else { return Ok(true) };
        if if_unused && self.any_binding_from(&exchange).is_some() {
            let text = format!("{} in use", exchange.describe());
            return Err(Fault::new(ReplyCode::PreconditionFailed, text));
        }
        let endpoint = Endpoint::Exchange(exchange.clone());
        self.check_may_delete(&endpoint)?;
        // In the first slice, because on disk that is when the exchange goes.
        self.drop_delay_queue(&exchange);
        while let Some(binding) = self.any_binding_from(&exchange) {
            if self.pauses_deleting(&endpoint) {
                return Ok(false);
            }
            self.apply(Change::Remove(Definition::Binding(binding)));
        }
        while let Some(binding) = self.any_binding_to(&endpoint) {
            // A condition that has been tested must not change before the deletion is complete.
            if !if_unused && self.pauses_deleting(&endpoint) {
                return Ok(false);
            }
            self.remove_binding(binding);
        }
        self.apply(Change::Remove(Definition::Exchange(exchange)));
        Ok(true)
    }

    fn drop_delay_queue(&mut self, exchange: &ExchangeDef) {
        let name = exchange.delay_queue_name();
        if let Some(queue) = name.and_then(|name| self.any_queue(&exchange.vhost, &name)) {
            self.apply(Change::Remove(Definition::Queue(queue)));
        }
    }

    pub(super) fn drop_queue(&mut self, id: QueueId) -> Result<bool, Fault> {
        self.look_at(Fact::Queue(id));
        let Some(queue) = self.topology.queue(id).cloned().filter(|queue| !queue.is_delay()) else {
            return Ok(true);
        };
        let endpoint = Endpoint::Queue(queue.clone());
        self.check_may_delete(&endpoint)?;
        while let Some(binding) = self.any_binding_to(&endpoint) {
            if self.pauses_deleting(&endpoint) {
                return Ok(false);
            }
            self.remove_binding(binding);
        }
        self.apply(Change::Remove(Definition::Queue(queue)));
        Ok(true)
    }

    pub(super) fn drop_queues(
        &mut self,
        ids: &[QueueId],
        cursor: &mut Cursor,
    ) -> Result<bool, Fault> {
        while let Some(&id) = ids.get(cursor.next) {
            if self.is_spent() {
                return Ok(false);
            }
            match self.drop_queue(id) {
                Ok(false) => return Ok(false),
                Ok(true) => {}
                Err(fault) => cursor.refused = Some(fault),
            }
            cursor.next += 1;
        }
        cursor.refused.take().map_or(Ok(true), Err)
    }

    pub(super) fn release_connection(&mut self) -> Result<bool, Fault> {
        self.look_at(Fact::QueuesOwnedBy(self.origin.connection));
        while let Some(id) = self.topology.any_owned(self.origin.connection) {
            if self.is_spent() || !self.drop_queue(id)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Also deletes each auto-delete exchange that thereby loses its last binding. A durable one
    /// stays when the disk is failing, so that it cannot keep a transient queue from going.
    pub(super) fn remove_binding(&mut self, binding: Arc<BindingDef>) {
        let mut unbound = Vec::new();
        let mut next = Some(binding);
        loop {
            if let Some(binding) = next {
                let source = binding.source.clone();
                self.apply(Change::Remove(Definition::Binding(binding)));
                if source.auto_delete
                    && self.any_binding_from(&source).is_none()
                    && self.check_disk(source.durable).is_ok()
                {
                    unbound.push(source);
                }
            }
            let Some(exchange) = unbound.last().cloned() else { return };
            next = self.any_binding_to(&Endpoint::Exchange(exchange.clone()));
            if next.is_none() {
                unbound.pop();
                self.drop_delay_queue(&exchange);
                self.apply(Change::Remove(Definition::Exchange(exchange)));
            }
        }
    }

    fn any_binding_from(&mut self, source: &Arc<ExchangeDef>) -> Option<Arc<BindingDef>> {
        self.look_at(Fact::bindings_from(source));
        self.topology.any_binding_from(source).cloned()
    }

    fn any_binding_to(&mut self, destination: &Endpoint) -> Option<Arc<BindingDef>> {
        self.look_at(Fact::bindings_to(destination));
        self.topology.any_binding_to(destination).cloned()
    }

    fn check_may_delete(&mut self, endpoint: &Endpoint) -> Result<(), Fault> {
        let on_disk = self.is_on_disk(endpoint);
        self.check_disk(on_disk)
    }

    /// A vhost without its record has condemned all that is in it.
    fn is_on_disk(&mut self, endpoint: &Endpoint) -> bool {
        endpoint.is_stored()
            && !self.condemned.contains(endpoint)
            && self.vhost_def(endpoint.vhost()).is_ok()
    }

    fn pauses_deleting(&mut self, endpoint: &Endpoint) -> bool {
        if self.is_spent() && self.is_on_disk(endpoint) {
            self.condemns = Some(endpoint.clone());
        }
        self.is_spent()
    }
}
